"""The context image: the region of a frame around a face, from which context crops are made."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from mmsafas.faces.crop import Box
from mmsafas.formats.metadata import MAX_CONTEXT

#: The maximum side of a context image, in pixels. No shipped view is half as large.
MAX_SIDE = 640


class ContextImage(NamedTuple):
    """An image, and the face box in its coordinates."""

    image: np.ndarray
    face: Box


def to_equal_area_square(face: Box) -> Box:
    """Return a square of equal center and area, on which detectors agree better than on shape."""
    (x, y), half = face.center, face.area**0.5 / 2
    return Box(x - half, y - half, x + half, y + half)


def compute_context_window(
    box: Box, context: float, width: int, height: int
) -> tuple[int, int, int, int]:
    """Scale ``box`` by ``context``, or by less if it would not fit, and shift it into the frame.

    This is MiniFASNet's rule. Right and bottom are exclusive.
    """
    factor = min(context, (width - 1) / box.width, (height - 1) / box.height)

    def fit_span(start: float, length: float, limit: int) -> tuple[int, int]:
        size = factor * length
        first = max(0.0, min(start + length / 2 - size / 2, limit - 1 - size))
        return int(first + 1e-9), min(limit, int(first + size + 1e-9) + 1)

    left, right = fit_span(box.left, box.width, width)
    top, bottom = fit_span(box.top, box.height, height)
    return left, top, right, bottom


def narrow_frame(scene: ContextImage, context: float) -> ContextImage:
    """Crop ``scene`` to ``context`` times the size of its face, without copying."""
    image, face = scene
    window = compute_context_window(to_equal_area_square(face), context, *image.shape[1::-1])
    left, top, right, bottom = window
    return ContextImage(image[top:bottom, left:right], face.translate_by(-left, -top))


def crop_context_image(frame: np.ndarray, face: Box) -> ContextImage:
    """Crop and downscale ``frame`` to what any view needs, in preparation and inference alike."""
    if max(frame.shape[:2]) <= MAX_SIDE:
        return ContextImage(frame, face)
    image, face = narrow_frame(ContextImage(frame, face), MAX_CONTEXT)
    step = math.ceil(max(image.shape[:2]) / MAX_SIDE)
    if step > 1:  # by an integer factor, for which OpenCV has a fast path
        width, height = max(1, image.shape[1] // step), max(1, image.shape[0] // step)
        trimmed = image[: height * step, : width * step]
        image = cv2.resize(trimmed, (width, height), interpolation=cv2.INTER_AREA)
    return ContextImage(image, Box(*(edge / step for edge in face)))
