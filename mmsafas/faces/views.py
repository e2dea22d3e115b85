"""Square views of a face. Training, testing and deployment all resample here."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mmsafas.faces.context import ContextImage, narrow_frame
from mmsafas.formats.metadata import TEST_AREA, FaceView


class View(NamedTuple):
    """A square region of an image that is first rotated about its center."""

    left: float
    top: float
    side: float
    radians: float = 0.0
    flip: bool = False


def compute_center_view(height: int, width: int, area: float = TEST_AREA) -> View:
    """Return a centered square with the fraction ``area`` of the image, limited to its sides."""
    side = max(1, min(round(math.sqrt(area * height * width)), height, width))
    return View((width - side) // 2, (height - side) // 2, side)


def sample_random_view(
    height: int,
    width: int,
    rng: np.random.Generator,
    area: Sequence[float],
    degrees: float,
    flip: float,
) -> View:
    """Sample as torchvision's ``RandomRotation``, square ``RandomResizedCrop`` and flip do."""
    angle, mirror, x, y, *fractions = rng.random(14).tolist()
    radians, flipped = math.radians(degrees * (2 * angle - 1)), mirror < flip
    for fraction in fractions:
        side = round(math.sqrt(height * width * (area[0] + fraction * (area[1] - area[0]))))
        if 0 < side <= min(height, width):
            left, top = int(x * (width - side + 1)), int(y * (height - side + 1))
            return View(left, top, side, radians, flipped)
    return compute_center_view(height, width, 1.0)._replace(radians=radians, flip=flipped)


def warp_view(
    image: np.ndarray, view: View, size: int, out: np.ndarray | None = None, antialias: bool = True
) -> np.ndarray:
    """Resample ``view`` of ``image`` to ``(size, size)`` with one affine warp."""
    height, width = image.shape[:2]
    step = view.side / size
    cos, sin = math.cos(view.radians), math.sin(view.radians)
    # The view's center in the image, where integer coordinates are pixel centers.
    dx, dy = view.left + (view.side - width) / 2, view.top + (view.side - height) / 2
    x, y = (width - 1) / 2 + cos * dx - sin * dy, (height - 1) / 2 + sin * dx + cos * dy
    if step > 1 and antialias:
        radius = view.side * (abs(cos) + abs(sin)) / 2 + 2 * step
        left, top = (max(0, min(int(c - radius), n - 1)) for c, n in ((x, width), (y, height)))
        right, bottom = max(left, int(x + radius)) + 1, max(top, int(y + radius)) + 1
        image = _apply_low_pass(image[top:bottom, left:right], step)
        x, y = x - left, y - top
    x_step = -step if view.flip else step
    a, b, c, d = cos * x_step, -sin * step, sin * x_step, cos * step
    center = (size - 1) / 2
    matrix = np.array([[a, b, x - (a + b) * center], [c, d, y - (c + d) * center]])
    # Corners that a rotation uncovers are black; an upright view has no outside.
    border = cv2.BORDER_CONSTANT if view.radians else cv2.BORDER_REPLICATE
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, (size, size), out, flags, border)


def _apply_low_pass(image: np.ndarray, step: float) -> np.ndarray:
    """Blur so that bilinear sampling every ``step`` pixels acts as PIL's antialiased resize.

    PIL's triangle filter has variance step²/6, of which the bilinear sampling supplies 1/6.
    """
    variance = (step * step - 1) / 6
    if variance < 0.02:
        return image
    if variance <= 0.6:
        # The sigma at which a Gaussian of three taps has exactly that variance.
        sigma = math.sqrt(-0.5 / math.log(variance / (2 - 2 * variance)))
        return cv2.GaussianBlur(image, (3, 3), sigma)
    sigma = math.sqrt(variance)
    taps = 2 * math.ceil(2.2 * sigma) + 1
    return cv2.GaussianBlur(image, (taps, taps), sigma)


def make_evaluation_view(
    view: FaceView, crop: np.ndarray | None, context_image: ContextImage | None
) -> np.ndarray:
    """Resample a branch's input from ``crop`` or, for a context crop, from ``context_image``."""
    antialias = view.resampling == "antialiased"
    if view.context is None:
        assert crop is not None
        square = compute_center_view(crop.shape[0], crop.shape[1], view.area)
        return warp_view(crop, square, view.size, antialias=antialias)
    assert context_image is not None
    image = narrow_frame(context_image, view.context).image
    step = len(image) / view.size
    return cv2.resize(_apply_low_pass(image, step) if antialias else image, (view.size, view.size))
