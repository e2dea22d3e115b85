"""Synthetic occluders, which give training faces a known visibility without annotation."""

import cv2
import numpy as np

from mmsafas.landmarks.appearance import CANVAS_SIZE


def add_occluder(canvas: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Paste an ellipse or a box of colored noise. Return the image and the occluder's mask."""
    mask = np.zeros(canvas.shape[:2], np.uint8)
    center, sides = CANVAS_SIZE * rng.uniform(0.25, 0.8, 2), CANVAS_SIZE * rng.uniform(0.15, 0.6, 2)
    outline = (tuple(center), tuple(sides), rng.uniform(0, 180))
    if rng.random() < 0.5:
        cv2.ellipse(mask, outline, 1, cv2.FILLED)
    else:
        cv2.fillConvexPoly(mask, cv2.boxPoints(outline).astype(np.int32), 1)
    if rng.random() < 0.25:  # a hand has the color of the face
        base = np.median(canvas[48:80, 48:80], axis=(0, 1)) * rng.uniform(0.7, 1.15)
    else:
        base = rng.uniform(0, 255) + rng.normal(0, 40, 3)
    cells = int(rng.integers(3, 64))
    noise = rng.normal(0, 1, (cells, cells, 1)) + rng.normal(0, 0.3, (cells, cells, 3))
    noise = cv2.resize(noise, mask.shape, interpolation=cv2.INTER_CUBIC)
    texture = base + rng.uniform(0, 60) * noise
    return np.where(mask[..., None], np.clip(texture, 0, 255).astype(np.uint8), canvas), mask > 0


def is_covered(mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the value of ``mask`` at the pixel nearest to each of ``points``."""
    x, y = np.clip(np.round(points), 0, np.array(mask.shape[::-1]) - 1).astype(int).T
    return mask[y, x]
