"""Rectangles that stand for faces, with a detector and a network that read them in microseconds.

The blue level of a rectangle encodes its score. The rest of the inferencer is the real one.
"""

from copy import replace

import cv2
import numpy as np

from mmsafas.deploy import FASInferencer
from mmsafas.faces.crop import Box
from mmsafas.faces.detection import Face

SCORES = (0.01, 0.25, 0.45, 0.6, 0.95)
_LEVEL_STEP = 16
_TEXTURE = np.random.default_rng(0).integers(110, 190, (120, 120, 1), np.uint8)


def draw_frame(*faces, size=(160, 96)):
    """Draw ``faces``, each ``(score, left[, width])``. A score of None draws a blurred face."""
    frame = np.full((size[1], size[0], 3), 160, np.uint8)
    for score, left, width in ((*face, 56)[:3] for face in faces):
        patch = frame[10 : 10 + width * 5 // 4, left : left + width]
        patch[..., :2] = 150 if score is None else _TEXTURE[: len(patch), :width]
        patch[..., 2] = _LEVEL_STEP * SCORES.index(score or SCORES[0])
    return frame


class MockDetector:
    min_confidence, high_confidence_threshold, upright_confidence, min_face_width = 0.7, 0.8, 0.9, 4

    def detect(self, image, candidates=False):
        is_face = (image[..., 2] < 110) & (image[..., 0] > 50)
        boxes = cv2.connectedComponentsWithStats(is_face.astype(np.uint8))[2][1:, :4].tolist()
        return [Face(Box(x, y, x + width, y + height), 1.0) for x, y, width, height in boxes]

    def redetect_face(self, frame, last):
        return max(self.detect(frame), key=lambda face: face.box.compute_iou(last), default=None)

    verify_candidate = redetect_face


def compute_logits(views):
    indices = np.round(np.median(views[0][..., 2], (1, 2)) / _LEVEL_STEP).astype(int)
    scores = np.take(SCORES, indices, mode="clip")[:, None]
    return np.log(scores / (1 - scores))


def create_mock_inferencer(bundle, monkeypatch):
    monkeypatch.setattr("mmsafas.inference.inferencer.load_detector", lambda *_: MockDetector())
    inferencer = FASInferencer(bundle)
    inferencer.network.metadata = replace(inferencer.network.metadata, threshold=0.5)
    monkeypatch.setattr(inferencer.network, "compute_logits", compute_logits)
    return inferencer
