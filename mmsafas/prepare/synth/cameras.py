"""Simulated cameras, and the rendering of one clip."""

from dataclasses import dataclass

import cv2
import numpy as np

from mmsafas.augmentation.attacks import ATTACKS, LUMA, to_bytes
from mmsafas.config.protocols import SIMULATED_DOMAINS, SIMULATED_NAMES
from mmsafas.faces.crop import Box

_SCENE_SIZE = 224
_ASPECT_RATIO = 0.85


@dataclass(frozen=True)
class Camera:
    """The optics, color response, noise and compression of a simulated camera."""

    resolution: int  # typical height of a crop
    blur: float  # sigma, in the camera's pixels
    gains: tuple[float, float, float]
    saturation: float
    gamma: float
    noise: float
    jpeg_quality: int

    def capture_frame(
        self, scene: np.ndarray, height: int, exposure: float, rng: np.random.Generator
    ) -> bytes:
        """Return a JPEG of ``scene`` with mean luma ``exposure``, so brightness is no label cue."""
        size = (round(_ASPECT_RATIO * height), height)
        visible = scene[:, round(0.075 * _SCENE_SIZE) : round(0.925 * _SCENE_SIZE)]
        image = cv2.resize(visible, size, interpolation=cv2.INTER_AREA)
        image = cv2.GaussianBlur(image, (0, 0), self.blur)
        mixing = self.saturation * np.eye(3) + (1 - self.saturation) * LUMA
        image = cv2.transform(image, np.diag(self.gains) @ mixing)
        image = cv2.pow(np.maximum(image, 1e-4), self.gamma)
        image *= exposure / float(np.dot(cv2.mean(image)[:3], LUMA))
        image += self.noise * rng.standard_normal(image.shape, np.float32)
        bgr = cv2.cvtColor(to_bytes(image), cv2.COLOR_RGB2BGR)
        return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality))[1].tobytes()


OCIM_CAMERAS = {
    SIMULATED_DOMAINS["O"]: Camera(200, 0.6, (1.0, 1.0, 1.0), 1.15, 1.0, 0.006, 94),
    SIMULATED_DOMAINS["C"]: Camera(144, 1.1, (0.9, 1.04, 1.0), 0.75, 0.85, 0.025, 72),
    SIMULATED_DOMAINS["I"]: Camera(96, 0.5, (1.1, 1.0, 0.85), 0.95, 1.2, 0.014, 80),
    SIMULATED_DOMAINS["M"]: Camera(128, 0.8, (0.93, 0.98, 1.12), 0.85, 1.05, 0.018, 86),
}
ALL_CAMERAS = OCIM_CAMERAS | {
    SIMULATED_NAMES["celeba_spoof"]: Camera(112, 0.7, (1.04, 0.97, 0.96), 1.05, 0.95, 0.01, 90),
    SIMULATED_NAMES["siw_mv2"]: Camera(160, 0.9, (0.98, 1.0, 1.05), 0.9, 1.1, 0.012, 88),
}


def render_clip(
    face: np.ndarray, camera: Camera, attack: str | None, frame_count: int, rng: np.random.Generator
) -> tuple[list[bytes], Box]:
    """Render a clip of ``face``, or of a print or replay of it. Only ``attack`` varies by label.

    Returns:
        The frames as JPEG files, and the face's box in them.
    """
    height, exposure = round(camera.resolution * rng.uniform(0.85, 1.15)), rng.uniform(0.35, 0.55)
    ramp = np.linspace(-1, 1, _SCENE_SIZE, dtype=np.float32)
    light = 1 + rng.uniform(-0.2, 0.2) * ramp + rng.uniform(-0.12, 0.12) * ramp[:, None]
    light = light[..., None] * rng.uniform(0.93, 1.07, 3).astype(np.float32)
    resized = cv2.resize(face, (300, 300), interpolation=cv2.INTER_AREA)
    scene = _jitter_image(resized, rng, 8, 0.05) * light
    if attack:
        scene = ATTACKS[attack](scene, rng)
    scenes = (_jitter_image(scene, rng, 2, 0.015) for _ in range(frame_count))
    jpegs = [camera.capture_frame(jittered, height, exposure, rng) for jittered in scenes]
    return jpegs, Box(0, 0, round(_ASPECT_RATIO * height), height).expand_by(-0.125)


def _jitter_image(
    image: np.ndarray, rng: np.random.Generator, degrees: float, shift: float
) -> np.ndarray:
    """Return the center of ``image`` after a small random rotation, zoom and translation."""
    center = np.full(2, len(image) / 2)
    angle, zoom = rng.uniform(-degrees, degrees), 1 + rng.uniform(0, 2 * shift)
    matrix = cv2.getRotationMatrix2D(tuple(center), angle, zoom)
    matrix[:, 2] += _SCENE_SIZE / 2 - center + rng.uniform(-shift, shift, 2) * _SCENE_SIZE / 2
    return cv2.warpAffine(image, matrix, (_SCENE_SIZE, _SCENE_SIZE), borderMode=cv2.BORDER_REFLECT)
