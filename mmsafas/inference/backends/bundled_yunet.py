"""YuNet on ONNX Runtime, which gives OpenCV's boxes in under half of its time."""

import math
from typing import Any

import cv2
import numpy as np

from mmsafas.faces.crop import Box
from mmsafas.faces.detection import Face, YuNet

_STRIDES = (8, 16, 32)
_OUTPUTS = [f"{output}_{stride}" for stride in _STRIDES for output in ("cls", "obj", "bbox")]
_NMS_IOU_THRESHOLD = 0.3


class BundledYuNet(YuNet):
    """YuNet from a session of the graph that ``export`` saves, which accepts any image size."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def _run_network(self, image: np.ndarray, min_confidence: float) -> list[Face]:
        height, width = image.shape[:2]
        bgr = np.zeros((1, 3, height + -height % 32, width + -width % 32), np.float32)
        bgr[0, :, :height, :width] = image.transpose(2, 0, 1)[::-1]
        outputs = iter(self._session.run(_OUTPUTS, {"input": bgr}))
        boxes, confidences = [], []
        for stride in _STRIDES:  # each cell of a grid predicts one box
            squared_confidences, offsets = (next(outputs) * next(outputs)).ravel(), next(outputs)[0]
            for cell in np.flatnonzero(squared_confidences >= min_confidence**2).tolist():
                row, column = divmod(cell, bgr.shape[3] // stride)
                dx, dy, log_width, log_height = offsets[cell].tolist()
                w, h = stride * math.exp(log_width), stride * math.exp(log_height)
                boxes.append(((column + dx) * stride - w / 2, (row + dy) * stride - h / 2, w, h))
                confidences.append(math.sqrt(squared_confidences[cell]))
        kept_indices = cv2.dnn.NMSBoxes(boxes, confidences, 0, _NMS_IOU_THRESHOLD)
        detections = ((*boxes[index], confidences[index]) for index in kept_indices)
        return [Face(Box(x, y, x + w, y + h), confidence) for x, y, w, h, confidence in detections]
