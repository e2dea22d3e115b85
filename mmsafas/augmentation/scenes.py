"""Random camera conditions for a face and its context.

In most data sets, an attack has a smaller, blurrier face and a visible bezel. These
augmentations apply to both classes equally, so that none of those cues predicts the label.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from mmsafas.augmentation.compositing import get_face_size
from mmsafas.faces.context import ContextImage, narrow_frame
from mmsafas.faces.crop import Box
from mmsafas.faces.views import make_evaluation_view
from mmsafas.formats.metadata import MAX_CONTEXT, FaceView

#: The default probabilities of a narrow frame, and of each degradation.
NARROW_PROBABILITY, DEGRADE_PROBABILITY = 0.5, 0.6


def rescale_scene(scene: ContextImage, size: float) -> ContextImage:
    """Resize ``scene`` so that its face measures ``size`` pixels."""
    factor = size / get_face_size(scene)
    shape = [max(2, round(side * factor)) for side in scene.image.shape[1::-1]]
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_LINEAR
    image = cv2.resize(scene.image, shape, interpolation=method)
    return ContextImage(image, scene.face.scale_by(factor))


def blur_scene(scene: ContextImage, fraction: float) -> ContextImage:
    """Apply a Gaussian blur whose sigma is ``fraction`` of the face size."""
    sigma = fraction * get_face_size(scene)
    return scene._replace(image=cv2.GaussianBlur(scene.image, (0, 0), sigma))


def recompress_scene(scene: ContextImage, quality: int) -> ContextImage:
    """Encode and decode the image as a JPEG of ``quality``."""
    encoded = cv2.imencode(".jpg", scene.image, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
    return scene._replace(image=cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def mirror_scene(scene: ContextImage) -> ContextImage:
    """Flip the image and the face box horizontally."""
    width, (left, top, right, bottom) = scene.image.shape[1], scene.face
    return ContextImage(cv2.flip(scene.image, 1), Box(width - right, top, width - left, bottom))


def _jitter_box(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Shift and scale the face box, as another detector might."""
    size, (x, y) = get_face_size(scene), scene.face.center
    dx, dy = rng.uniform(-0.06, 0.06, 2) * size
    half = size * math.exp(rng.uniform(-0.12, 0.12)) / 2
    return scene._replace(face=Box(x + dx - half, y + dy - half, x + dx + half, y + dy + half))


def _jitter_lighting(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Change the exposure, the tone curve and the white balance."""
    gamma, gain = math.exp(rng.uniform(-0.3, 0.3)), math.exp(rng.uniform(-0.45, 0.2))
    levels = np.linspace(0, 1, 256)[:, None] ** gamma * gain * rng.uniform(0.93, 1.07, 3)
    table = np.rint(255 * levels.clip(0, 1)).astype(np.uint8)[:, None]
    return scene._replace(image=cv2.LUT(scene.image, table))


def sample_scene_views(
    views: Sequence[FaceView],
    crop: np.ndarray | None,
    scene: ContextImage | None,
    rng: np.random.Generator,
    narrow: float = NARROW_PROBABILITY,
    degrade: float = DEGRADE_PROBABILITY,
) -> list[np.ndarray]:
    """Return one augmented image for each of ``views``. Context crops share one augmentation."""
    if scene is not None:
        scene = _augment_scene(scene, rng, narrow, degrade)
    if crop is not None and any(view.context is None for view in views):
        crop_scene = ContextImage(crop, Box(0, 0, crop.shape[1], crop.shape[0]))
        crop = _augment_scene(crop_scene, rng, 0, degrade).image
    return [make_evaluation_view(view, crop, scene) for view in views]


def _augment_scene(
    scene: ContextImage, rng: np.random.Generator, narrow: float, degrade: float
) -> ContextImage:
    scene = _jitter_box(scene, rng)
    is_narrow = rng.random() < narrow
    scene = narrow_frame(scene, rng.uniform(1.2, 2.7) if is_narrow else MAX_CONTEXT)
    if rng.random() < 0.5:
        scene = mirror_scene(scene)
    if rng.random() < degrade and (size := rng.uniform(56, 140)) < get_face_size(scene):
        scene = rescale_scene(scene, size)
    if rng.random() < degrade / 2:
        scene = blur_scene(scene, rng.uniform(0.003, 0.016))
    scene = _jitter_lighting(scene, rng)
    return recompress_scene(scene, int(rng.integers(30, 96))) if rng.random() < degrade else scene
