"""Geometry and blending for simulated scenes.

Images are BGR uint8. Shapes are in face coordinates: the origin is the face's center, and the unit
is its size, the side of the square with the area of its box.
"""

import math

import cv2
import numpy as np

from mmsafas.faces.context import ContextImage
from mmsafas.faces.crop import Box

#: The typical position of the eyes in a detector's box, in face coordinates.
EYE_CENTERS = ((-0.19, -0.12), (0.19, -0.12))


def get_face_size(scene: ContextImage) -> float:
    """Return the unit of face coordinates in pixels."""
    return math.sqrt(scene.face.area)


def compute_face_matrix(face: Box, degrees: float = 0.0) -> np.ndarray:
    """Return the 3x3 matrix from face coordinates to pixels, rotated by ``degrees``."""
    size, radians = math.sqrt(face.area), math.radians(degrees)
    cos, sin = size * math.cos(radians), size * math.sin(radians)
    return np.array([[cos, -sin, face.center[0]], [sin, cos, face.center[1]], [0, 0, 1]])


def transform_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply the 3x3 homography ``matrix`` to ``(count, 2)`` points."""
    return cv2.perspectiveTransform(np.asarray(points, np.float64)[None], matrix)[0]


def make_superellipse(
    center: tuple[float, ...], radii: tuple[float, ...], exponent: float = 2.0, count: int = 48
) -> np.ndarray:
    """Return ``count`` outline points. ``exponent`` is 2 for an ellipse, and more for a box."""
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return np.sign(circle) * np.abs(circle) ** (2 / exponent) * radii + center


def draw_mask(image: np.ndarray, matrix: np.ndarray, *outlines: np.ndarray) -> np.ndarray:
    """Return a float32 mask of the size of ``image``: 1 inside the transformed ``outlines``."""
    mask = np.zeros(image.shape[:2], np.uint8)
    for outline in outlines:
        points = np.rint(16 * transform_points(outline, matrix)).astype(np.int32)
        cv2.fillPoly(mask, [points], 255, cv2.LINE_AA, shift=4)
    return mask.astype(np.float32) / 255


def blur_mask(mask: np.ndarray, width: float) -> np.ndarray:
    """Soften ``mask`` with a box filter of ``width`` pixels, and at least 2."""
    return cv2.blur(mask, (max(2, round(width)),) * 2)


def adjust_saturation(image: np.ndarray, saturation: float) -> np.ndarray:
    """Multiply the saturation of ``image`` by ``saturation``; 0 gives gray."""
    gray = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    return cv2.addWeighted(image, saturation, gray, 1 - saturation, 0)


def blend_layer(image: np.ndarray, layer: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Blend ``layer``, an image or a color, over ``image`` with the opacity ``mask``."""
    if layer.ndim == 1:
        layer = np.full_like(image, np.clip(layer, 0, 255))
    return cv2.blendLinear(layer, image, mask, 1 - mask)


def scale_pixels(image: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Multiply ``image`` by the ``(height, width)`` array ``gain``, with saturation."""
    return cv2.convertScaleAbs(image * gain[..., None].astype(np.float32))


def sample_smooth_field(image: np.ndarray, rng: np.random.Generator, cells: int = 3) -> np.ndarray:
    """Return smooth float32 noise of the size of ``image``, roughly in [-1, 1]."""
    grid = rng.uniform(-1, 1, (cells, cells)).astype(np.float32)
    return cv2.resize(grid, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def cast_shadow(scene: ContextImage, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the scene's image with the drop shadow of an object that covers ``mask``."""
    size = get_face_size(scene)
    x, y = rng.uniform((-0.05, 0), (0.05, 0.08)) * size
    shadow = cv2.warpAffine(mask, np.array([[1, 0, x], [0, 1, y]]), mask.shape[::-1])
    shadow = blur_mask(shadow, size * rng.uniform(0.03, 0.12))
    return scale_pixels(scene.image, 1 - rng.uniform(0.15, 0.7) * shadow)


def compute_face_color(scene: ContextImage) -> np.ndarray:
    """Return the mean BGR color of the face's center."""
    side = max(1, round(get_face_size(scene) / 2))
    return cv2.getRectSubPix(scene.image, (side, side), scene.face.center).mean((0, 1))
