"""How a camera records an image on paper or on a screen. Images are BGR uint8."""

import math

import cv2
import numpy as np

from mmsafas.augmentation.compositing import adjust_saturation, get_face_size, sample_smooth_field
from mmsafas.faces.context import ContextImage


def render_paper(scene: ContextImage, rng: np.random.Generator) -> np.ndarray:
    """Return the scene's image as a print: a smaller gamut, uneven light, gloss and creases."""
    size = get_face_size(scene)
    image = cv2.GaussianBlur(scene.image, (0, 0), size * rng.uniform(0.001, 0.008))
    pixels = _adjust_colors(image, rng.uniform(0.6, 1.6), math.exp(rng.uniform(-0.4, 0.25)))
    black, white = 0.2 * rng.random() ** 2, rng.uniform(0.8, 1.05)
    pixels = (black + (white - black) * pixels) * rng.uniform(0.9, 1.1, 3).astype(np.float32)
    light = 1 + rng.uniform(0.03, 0.2) * sample_smooth_field(image, rng)
    for _ in range(rng.choice((0, 0, 1, 3))):
        distance = _sample_distance(scene, rng) + rng.uniform(-0.8, 0.8)
        light += rng.uniform(0.04, 0.16) * np.sign(distance) * np.exp(-np.abs(distance) * 5)
    if rng.random() < 0.15:  # a printer's banding
        light += rng.uniform(0.01, 0.04) * np.sin(
            _sample_distance(scene, rng) * rng.uniform(40, 150)
        )
    pixels *= light[..., None]
    if rng.random() < 0.4:
        pixels += _sample_glare(scene, rng)[..., None] * (1 - pixels)
    return cv2.convertScaleAbs(np.maximum(pixels, 0), alpha=255)


def render_screen(scene: ContextImage, rng: np.random.Generator) -> np.ndarray:
    """Return the scene's image on a screen: clipped tones, moire, glare and a reflection."""
    size = get_face_size(scene)
    image = cv2.GaussianBlur(scene.image, (0, 0), size * rng.uniform(0.001, 0.01))
    pixels = _adjust_colors(image, rng.uniform(0.7, 1.4), math.exp(rng.uniform(-0.3, 0.45)))
    blue = rng.uniform(-0.04, 0.16)  # screens are bluer than room light
    tint = (1 + blue, 1 + rng.uniform(-0.04, 0.05), 1 - blue / 2)
    pixels *= np.multiply(tint, rng.uniform(0.95, 1.45), dtype=np.float32)
    pixels += np.multiply(tint, rng.uniform(0, 0.1), dtype=np.float32)  # backlight leakage
    pixels *= 1 + rng.uniform(0, 0.2) * sample_smooth_field(image, rng, 2)[..., None]
    if rng.random() < 0.65:
        phase = _sample_distance(scene, rng) * rng.uniform(25, 160)
        phase += rng.uniform(2, 25) * sample_smooth_field(image, rng)
        amplitude = rng.uniform(0.015, 0.1) * (0.7 + 0.5 * sample_smooth_field(image, rng))
        fringe = rng.uniform(0, 2)
        pixels *= cv2.merge([1 + amplitude * np.sin(phase + n * fringe) for n in range(3)])
    if rng.random() < 0.6:
        reflection = cv2.blur(cv2.flip(scene.image, int(rng.integers(2))), (5, 5))
        opacity = np.clip(0.4 + sample_smooth_field(image, rng), 0, 1) * rng.uniform(0.05, 0.3)
        pixels += opacity[..., None] * np.roll(reflection, rng.integers(1000), axis=1) / 255
    if rng.random() < 0.4:
        pixels += _sample_glare(scene, rng)[..., None]
    return cv2.convertScaleAbs(np.maximum(pixels, 0), alpha=255)


def _adjust_colors(image: np.ndarray, saturation: float, gamma: float) -> np.ndarray:
    """Return float32 pixels in [0, 1]."""
    table = np.linspace(0, 1, 256, dtype=np.float32) ** gamma
    return cv2.LUT(adjust_saturation(image, saturation), table)


def _sample_distance(scene: ContextImage, rng: np.random.Generator) -> np.ndarray:
    """Return each pixel's signed distance, in face sizes, from a random line through the face."""
    (height, width), (x, y) = scene.image.shape[:2], scene.face.center
    angle, size = rng.uniform(0, 2 * np.pi), get_face_size(scene)
    columns, rows = np.arange(width) - x, np.arange(height)[:, None] - y
    return ((columns * math.cos(angle) + rows * math.sin(angle)) / size).astype(np.float32)


def _sample_glare(scene: ContextImage, rng: np.random.Generator) -> np.ndarray:
    """Return the brightness of a light's reflection, as a streak or a spot."""
    first, second = (_sample_distance(scene, rng) + rng.uniform(-0.8, 0.8) for _ in range(2))
    spread = (first / rng.uniform(0.08, 0.5)) ** 2 + (second / rng.uniform(0.2, 2)) ** 2
    return rng.uniform(0.1, 0.55) * np.exp(-spread)
