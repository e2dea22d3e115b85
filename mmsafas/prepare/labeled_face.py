"""Selection of the face that a data set labels, in an image that may show several."""

from pathlib import Path

import numpy as np

from mmsafas.faces.crop import Box
from mmsafas.faces.detection import Detector
from mmsafas.faces.search import find_faces
from mmsafas.faces.tracking import FaceTracker

_ANNOTATION_SIZE = 224
_MIN_IOU = 0.25  # between two detectors' boxes of the same face


class LabeledFace(FaceTracker):
    """Selects the face that a CelebA-Spoof ``_BB.txt`` file marks.

    It returns the detector's box for that face, so that crops are framed as at inference.

    Attributes:
        remark: A note for the audit, if the labeled box is invalid or the detector misses its
            face.
    """

    def __init__(self, detector: Detector, box_file: Path) -> None:
        super().__init__(detector)
        self._box_file = box_file
        self.remark = ""

    def track_face(self, frame: np.ndarray) -> tuple[np.ndarray, Box | None]:
        name = self._box_file.name
        if (labeled := self._read_labeled_box(frame)) is None:
            self.remark = f"{name} holds no box in the photo"
            return super().track_face(frame)
        # A search stops at the first scale with a face, so a small face needs a separate window.
        for window in (Box(0, 0, frame.shape[1], frame.shape[0]), labeled.expand_by(0.5)):
            left, top, right, bottom = window.to_pixels(frame)
            boxes = find_faces(self._detector, frame[top:bottom, left:right])
            faces = [Box(f.left + left, f.top + top, f.right + left, f.bottom + top) for f in boxes]
            if matches := [face for face in faces if labeled.compute_iou(face) >= _MIN_IOU]:
                return frame, max(matches, key=labeled.compute_iou)
        self.remark = f"the detector found no face in the box of {name}, which was cut"
        return frame, labeled

    def _read_labeled_box(self, frame: np.ndarray) -> Box | None:
        """Parse ``x y width height score``, which refer to the image resized to 224x224."""
        try:
            x, y, width, height = map(float, self._box_file.read_bytes().split()[:4])
            scale = np.tile(frame.shape[1::-1], 2) / _ANNOTATION_SIZE
            box = Box(*Box(*scale * (x, y, x + width, y + height)).to_pixels(frame))
        except OSError, ValueError:
            return None
        return box if box.area else None
