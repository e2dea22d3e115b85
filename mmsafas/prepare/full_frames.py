"""Face detection as in the SA-FAS authors' script, for reproducing their results."""

import numpy as np

from mmsafas.faces.crop import Box
from mmsafas.faces.detection import MIN_IMAGE_SIZE, Detector
from mmsafas.faces.tracking import FaceTracker
from mmsafas.media.images import MediaDecodeError

#: A detector's memory use grows with the pixel count.
MAX_PIXELS = 4096 * 2304


class FullFrameSearch(FaceTracker):
    """Selects the most confident face of each frame at full resolution, without tracking.

    It must receive every frame. After a frame with a face, it skips ``every - 1`` frames.
    After a frame without one, it searches the next.
    """

    def __init__(self, detector: Detector, every: int) -> None:
        super().__init__(detector)
        self._every, self._frames_to_skip = every, 0

    def track_face(self, frame: np.ndarray) -> tuple[np.ndarray, Box | None]:
        if self._frames_to_skip:
            self._frames_to_skip -= 1
            return frame, None
        height, width = frame.shape[:2]
        if height * width > MAX_PIXELS:
            raise MediaDecodeError(
                f"{width}x{height} is over the 4096x2304 pixels of --whole-frames"
            )
        faces = self._detector.detect(frame) if min(height, width) >= MIN_IMAGE_SIZE else []
        if not (faces := [face for face in faces if Box(*face.box.to_pixels(frame)).area]):
            return frame, None
        self._frames_to_skip = self._every - 1
        return frame, max(faces, key=lambda face: face.confidence).box
