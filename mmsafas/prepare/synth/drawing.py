"""Procedural faces, which depict no real subject and need no download."""

import cv2
import numpy as np

_CANVAS_SIZE = 384
_LIGHT_SKIN, _DARK_SKIN = np.array([0.96, 0.80, 0.69]), np.array([0.42, 0.28, 0.20])


def _sample_noise(rng: np.random.Generator, grid_size: int, channels: int = 1) -> np.ndarray:
    coarse = rng.standard_normal((grid_size, grid_size, channels), np.float32)
    fine = cv2.resize(coarse, (_CANVAS_SIZE, _CANVAS_SIZE), interpolation=cv2.INTER_CUBIC)
    return fine.reshape(_CANVAS_SIZE, _CANVAS_SIZE, channels)


def draw_face(rng: np.random.Generator) -> np.ndarray:
    """Return a float32 RGB image of shape (384, 384, 3) whose central two thirds show a face."""
    skin = _DARK_SKIN + rng.uniform() * (_LIGHT_SKIN - _DARK_SKIN) + rng.normal(0, 0.015, 3)
    hair = rng.uniform(0.05, 0.45) * np.array([1.0, rng.uniform(0.6, 0.9), rng.uniform(0.4, 0.7)])
    image = (rng.uniform(0.3, 0.8, 3) + 0.07 * _sample_noise(rng, 4, 3)).astype(np.float32)

    def fill_ellipse(
        x: float,
        y: float,
        rx: float,
        ry: float,
        color: np.ndarray,
        blur: float = 0.003,
        tilt: float = 0,
    ) -> None:
        """Blend a blurred ellipse into ``image``, in fractions of the canvas from its center."""
        radius = max(rx, ry) + 3 * blur
        left, right, top, bottom = (
            int(np.clip((0.5 + v) * _CANVAS_SIZE, 0, _CANVAS_SIZE))
            for v in (x - radius, x + radius, y - radius, y + radius)
        )
        patch = image[top:bottom, left:right]
        mask = np.zeros(patch.shape[:2], np.float32)
        center = ((0.5 + x) * _CANVAS_SIZE - left, (0.5 + y) * _CANVAS_SIZE - top)
        axes = (2 * rx * _CANVAS_SIZE, 2 * ry * _CANVAS_SIZE)
        cv2.ellipse(mask, (center, axes, tilt), 1.0, cv2.FILLED)
        alpha = cv2.GaussianBlur(mask, (0, 0), blur * _CANVAS_SIZE)[..., None]
        patch += alpha * (color.astype(np.float32) - patch)

    width, height = rng.uniform(0.235, 0.275), rng.uniform(0.32, 0.35)
    fill_ellipse(0, 0.56, 0.48, 0.18, rng.uniform(0.1, 0.8, 3))
    fill_ellipse(0, 0.34, 0.14, 0.16, 0.72 * skin, 0.008)
    fill_ellipse(0, -0.1, width + 0.035, rng.uniform(0.29, 0.34), hair, 0.008)
    for side in (-1, 1):
        fill_ellipse(side * width, 0.0, 0.03, 0.06, 0.85 * skin)
    fill_ellipse(0, 0.01, width, height, 0.84 * skin)
    fill_ellipse(0, 0.0, 0.8 * width, 0.85 * height, skin, 0.03)
    fill_ellipse(rng.uniform(-0.04, 0.04), -0.32, 0.85 * width, rng.uniform(0.06, 0.1), hair, 0.008)

    eye_x, eye_y = rng.uniform(0.1, 0.118), rng.uniform(-0.075, -0.05)
    eye, iris = rng.uniform(0.042, 0.05), rng.uniform(0.1, 0.4, 3)
    brow, nose_y = rng.uniform(0.008, 0.014), rng.uniform(0.07, 0.095)
    for side in (-1, 1):
        x = side * eye_x
        fill_ellipse(x, eye_y - 0.005, 1.4 * eye, 0.85 * eye, 0.7 * skin, 0.014)
        fill_ellipse(x, eye_y - 0.004, 1.08 * eye, 0.5 * eye, 0.25 * skin)
        fill_ellipse(x, eye_y, eye, 0.4 * eye, np.full(3, 0.85), 0.002)
        fill_ellipse(x, eye_y, 0.43 * eye, 0.43 * eye, iris, 0.002)
        fill_ellipse(x, eye_y, 0.2 * eye, 0.2 * eye, np.full(3, 0.03), 0.002)
        fill_ellipse(x, eye_y - 0.058, 1.35 * eye, brow, 0.8 * hair, 0.004, side * -2)
        fill_ellipse(side * 0.034, nose_y - 0.035, 0.014, 0.06, 0.8 * skin, 0.012, side * -12)
    fill_ellipse(0, nose_y + 0.01, 0.052, 0.02, 0.68 * skin, 0.008)
    for side in (-1, 1):
        fill_ellipse(side * 0.025, nose_y + 0.006, 0.012, 0.007, 0.3 * skin)
    fill_ellipse(0, nose_y - 0.022, 0.02, 0.022, np.minimum(1.07 * skin, 1), 0.008)
    mouth, mouth_y = rng.uniform(0.075, 0.1), nose_y + rng.uniform(0.09, 0.105)
    fill_ellipse(0, mouth_y, mouth, rng.uniform(0.022, 0.032), skin * (0.82, 0.55, 0.6), 0.005)
    fill_ellipse(0, mouth_y - 0.002, mouth, 0.005, 0.3 * skin)
    texture = 0.02 * _sample_noise(rng, 12) + 0.012 * _sample_noise(rng, 96)
    return np.clip(image * (1 + texture), 0, 1)
