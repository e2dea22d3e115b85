"""The canvas, which is a face crop of standard size, and the descriptors of points on it."""

import cv2
import numpy as np

from mmsafas.faces.crop import Box
from mmsafas.faces.views import View, warp_view

CANVAS_SIZE = 128
_ORIENTATIONS = 8
_CELLS = np.array([[-1, -1], [1, -1], [-1, 1], [1, 1]], np.float32)


def crop_canvas(image: np.ndarray, face: Box) -> tuple[np.ndarray, View]:
    """Return a canvas that includes the jaw, ears and hairline, and its region of ``image``."""
    side = 1.75 * face.area**0.5
    view = View((face.left + face.right - side) / 2, (face.top + face.bottom - side) / 2, side)
    return warp_view(image, view, CANVAS_SIZE), view


def to_canvas_points(points: np.ndarray, view: View) -> np.ndarray:
    """Map image coordinates to those of the canvas of ``view``."""
    return (points - view[:2] + 0.5) * CANVAS_SIZE / view.side - 0.5


def to_image_points(points: np.ndarray, view: View) -> np.ndarray:
    """Invert ``to_canvas_points``."""
    return (points + 0.5) * view.side / CANVAS_SIZE - 0.5 + view[:2]


def _sample_pixels(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    positions = positions.astype(np.float32)
    return cv2.remap(image, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def compute_descriptors(
    canvas: np.ndarray, points: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's texture, as SIFT-like histograms in four cells, and its color.

    The color is Lab minus the median over the points, followed by the log gradient magnitude.
    """
    lab = cv2.cvtColor(canvas, cv2.COLOR_RGB2Lab).astype(np.float32)
    gray = np.ascontiguousarray(lab[..., 0])
    dx, dy = cv2.Sobel(gray, -1, 1, 0), cv2.Sobel(gray, -1, 0, 1)
    cells, histograms = points[:, None] + radius * _CELLS, []
    for angle in np.arange(_ORIENTATIONS) * 2 * np.pi / _ORIENTATIONS:
        response = np.maximum(cv2.addWeighted(dx, np.cos(angle), dy, np.sin(angle), 0), 0)
        histograms.append(_sample_pixels(cv2.GaussianBlur(response, (0, 0), 0.7 * radius), cells))
    texture = np.concatenate(histograms, axis=1)
    strength = np.linalg.norm(texture, axis=1, keepdims=True) + 10
    color = _sample_pixels(cv2.GaussianBlur(lab, (0, 0), 1.5), points[:, None])[:, 0]
    color = (color - np.median(color, axis=0)) / np.array([40, 8, 8], np.float32)
    return texture / strength, np.hstack([color, np.log(strength)])
