"""Simulated prints and replays, for the synthetic corpus and as a training transform.

Each function takes and returns a float32 RGB image in [0, 1]. Pattern sizes are fractions of the
image, so an attack looks the same at any resolution.
"""

import cv2
import numpy as np

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def _make_grating(
    image: np.ndarray, cycles: float, angle: float, bend: float, phase: float
) -> np.ndarray:
    """Return a sine grating with ``cycles`` periods across the image, curved by ``bend``."""
    y = np.linspace(-0.5, 0.5, image.shape[0], dtype=np.float32)[:, None]
    x = np.linspace(-0.5, 0.5, image.shape[1], dtype=np.float32)[None, :]
    position = x * float(np.cos(angle)) + y * float(np.sin(angle)) + float(bend) * (x * x + y * y)
    return np.sin(position * float(2 * np.pi * cycles) + float(phase))


def _sample_tint(rng: np.random.Generator, spread: float) -> np.ndarray:
    return (1 + rng.uniform(-spread, spread, 3)).astype(np.float32)


def simulate_print(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate ink on paper: a smaller gamut, blur and a halftone screen."""
    image = cv2.GaussianBlur(image, (0, 0), image.shape[1] * rng.uniform(0.002, 0.006))
    gray = (image @ LUMA)[..., None]
    image = gray + rng.uniform(0.55, 0.9) * (image - gray)
    black, white = rng.uniform(0.04, 0.14), rng.uniform(0.85, 0.97)
    image = (black + (white - black) * image) * _sample_tint(rng, 0.04)
    cycles, angle = rng.uniform(15, 24), rng.uniform(0, np.pi)
    dots = _make_grating(image, cycles, angle, 0, rng.uniform(0, 7))
    dots += _make_grating(image, cycles, angle + np.pi / 2, 0, rng.uniform(0, 7))
    return np.clip(image + rng.uniform(0.012, 0.04) * dots[..., None], 0, 1)


def simulate_replay(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate a filmed screen: another tone curve, colored moire and a reflection."""
    image = np.clip(image, 0, 1) ** rng.uniform(0.8, 1.3) * _sample_tint(rng, 0.06)
    cycles, angle, bend = rng.uniform(9, 22), rng.uniform(0, np.pi), rng.uniform(-0.5, 0.5)
    phase, fringe = rng.uniform(0, 7), rng.uniform(0.2, 1.2)
    moire = cv2.merge(
        [_make_grating(image, cycles, angle, bend, phase + k * fringe) for k in range(3)]
    )
    cycles, angle = rng.uniform(0.4, 0.9), rng.uniform(0, np.pi)
    glare = _make_grating(image, cycles, angle, 0.3, rng.uniform(0, 7))
    glare = rng.uniform(0.04, 0.2) * np.maximum(glare, 0)[..., None] ** 3
    return np.clip(image + rng.uniform(0.02, 0.06) * moire + glare, 0, 1)


ATTACKS = {"print": simulate_print, "replay": simulate_replay}


def to_float(image: np.ndarray) -> np.ndarray:
    """Convert a uint8 image to float32 in ``[0, 1]``."""
    return image.astype(np.float32) / 255


def to_bytes(image: np.ndarray) -> np.ndarray:
    """Convert a float image in ``[0, 1]`` to uint8, with rounding and clipping."""
    return cv2.convertScaleAbs(np.maximum(image, 0), alpha=255)
