"""What the largest inputs cost an inferencer.

python -m benchmarks.limits MODEL [--detector D]
"""

import argparse
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from benchmarks.media import concatenate_videos, encode_photo, encode_video
from mmsafas.augmentation.attacks import to_bytes
from mmsafas.deploy import FASInferencer
from mmsafas.prepare.synth.drawing import draw_face


def draw_selfie(seed, shift=0):
    face = to_bytes(draw_face(np.random.default_rng(seed)))
    left = 40 + shift
    return cv2.copyMakeBorder(face, 48, 48, left, 256 - left, cv2.BORDER_REPLICATE)


def read_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_added_memory(inferencer):
    noise = np.random.default_rng(0).integers(0, 255, (300, 400, 3), np.uint8)
    photo = encode_photo(cv2.resize(noise, (4032, 3024)), "JPEG")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = read_megabytes("VmRSS")
    assert inferencer(photo)[0]["decision"] == "no_face"
    return read_megabytes("VmHWM") - before


def measure_cpu_seconds(inferencer, video):
    start = time.process_time()
    assert inferencer(video)[0]["decision"] in ("live", "spoof")
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--detector", choices=["mtcnn", "yunet"])
    args = parser.parse_args()
    inferencer = FASInferencer(args.model, detector=args.detector)
    inferencer(draw_selfie(0))
    print(f"a faceless 12-megapixel photo adds {measure_added_memory(inferencer):.0f} MB")

    face = draw_selfie(0)
    frames = [np.roll(face, round(40 * np.sin(index / 24)), axis=1) for index in range(300)]
    for keyframe_interval in (30, 250):
        short = encode_video(
            frames, adjust=lambda s, n=keyframe_interval: setattr(s.codec_context, "gop_size", n)
        )
        costs = [
            min(measure_cpu_seconds(inferencer, video) for _ in range(2))
            for video in (short, concatenate_videos(*[short] * 30))
        ]
        print(
            f"a keyframe in {keyframe_interval}: ten seconds take {costs[0]:.2f} s of CPU, "
            f"five minutes {costs[1]:.2f} s ({costs[1] / costs[0]:.2f}x)"
        )

    photos = [draw_selfie(index % 12, index) for index in range(120)]
    expected = list(map(inferencer, photos))
    with ThreadPoolExecutor(8) as pool:
        differing = sum(a != b for a, b in zip(expected, pool.map(inferencer, photos), strict=True))
    print(f"eight threads: {differing} of {len(photos)} answers differ from one thread's")


if __name__ == "__main__":
    main()
