"""How far a tracked face's box is from the one that `prepare --whole-frames` finds.

python -m benchmarks.whole_frames VIDEOS
"""

import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np

from mmsafas.faces.clip import detect_media_type
from mmsafas.faces.detection import load_detector
from mmsafas.faces.tracking import FaceTracker
from mmsafas.media.video import read_video
from mmsafas.prepare.full_frames import FullFrameSearch

FRAMES_A_VIDEO = 8


def main(directory):
    detector, overlaps, seconds = load_detector("mtcnn"), [], np.zeros(2)
    for path in filter(detect_media_type, sorted(Path(directory).iterdir())):
        finders = FaceTracker(detector), FullFrameSearch(detector, every=1)
        for _, frame in islice(read_video(path, 5), FRAMES_A_VIDEO):
            boxes = []
            for index, finder in enumerate(finders):
                start = time.process_time()
                boxes.append(finder.track_face(frame)[1])
                seconds[index] += time.process_time() - start
            if all(boxes):
                overlaps.append(boxes[0].compute_iou(boxes[1]))
    print(
        f"{len(overlaps)} frames; intersection over union: median {np.median(overlaps):.2f}, "
        f"least {min(overlaps):.2f}; whole frames take {seconds[1] / seconds[0]:.1f} times the CPU"
    )


if __name__ == "__main__":
    main(sys.argv[1])
