"""Face boxes, and the cropping and encoding of faces."""

from operator import mul
from typing import NamedTuple

import cv2
import numpy as np

from mmsafas.formats.metadata import CropRule

# No chroma subsampling, which would remove the color fringes of moire and halftones.
_JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 98),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


class Box(NamedTuple):
    """A rectangle in pixel coordinates."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def area(self) -> float:
        return max(0.0, self.width) * max(0.0, self.height)

    @property
    def center(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def contains(self, point: tuple[float, float]) -> bool:
        return self.left <= point[0] <= self.right and self.top <= point[1] <= self.bottom

    def compute_iou(self, other: Box) -> float:
        intersection = Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:])).area
        return intersection / (self.area + other.area - intersection) if intersection else 0.0

    def expand_by(self, margin: float) -> Box:
        """Move each edge outward by ``margin`` times the width or the height."""
        dx, dy = margin * self.width, margin * self.height
        return Box(self.left - dx, self.top - dy, self.right + dx, self.bottom + dy)

    def scale_by(self, factor: float, vertical_factor: float | None = None) -> Box:
        """Return the box in an image that is resized by ``factor``, or by one for each axis."""
        return Box(*map(mul, self, (factor, vertical_factor or factor) * 2))

    def translate_by(self, dx: float, dy: float) -> Box:
        return Box(self.left + dx, self.top + dy, self.right + dx, self.bottom + dy)

    def to_square(self) -> Box:
        """Return the smallest concentric square that contains the box."""
        side = max(self.width, self.height)
        dx, dy = (side - self.width) / 2, (side - self.height) / 2
        return Box(self.left - dx, self.top - dy, self.right + dx, self.bottom + dy)

    def to_pixels(self, image: np.ndarray) -> tuple[int, int, int, int]:
        """Return integer coordinates, clipped to ``image``."""
        edges = zip(self, image.shape[1::-1] * 2, strict=True)
        left, top, right, bottom = (int(min(max(edge, 0), limit)) for edge, limit in edges)
        return left, top, right, bottom


def crop_face(rule: CropRule, frame: np.ndarray, face: Box) -> np.ndarray:
    """Return the region of ``frame`` that holds ``face`` and ``rule.margin``, without copying."""
    left, top, right, bottom = face.expand_by(rule.margin).to_pixels(frame)
    return frame[top:bottom, left:right]


def locate_face_in_crop(rule: CropRule, crop: np.ndarray) -> Box:
    """Return the face box within a ``crop`` that was made by ``rule``."""
    return Box(0, 0, crop.shape[1], crop.shape[0]).expand_by(-rule.margin / (1 + 2 * rule.margin))


def encode_crop(rule: CropRule, rgb: np.ndarray) -> bytes:
    """Encode an RGB image in the file format of ``rule``."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    return cv2.imencode(rule.suffix, bgr, () if rule.lossless else _JPEG_OPTIONS)[1].tobytes()
