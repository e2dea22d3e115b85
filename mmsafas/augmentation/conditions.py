"""Capture conditions that say nothing about the label, so training applies them to both classes.

Each function takes a scene and returns a new one. Images are BGR uint8.
"""

from collections.abc import Callable

import cv2
import numpy as np

from mmsafas.augmentation.compositing import (
    EYE_CENTERS,
    adjust_saturation,
    blend_layer,
    blur_mask,
    compute_face_color,
    compute_face_matrix,
    draw_mask,
    get_face_size,
    make_superellipse,
    sample_smooth_field,
    scale_pixels,
)
from mmsafas.faces.context import ContextImage


def add_glasses(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Draw glasses, with clear or dark lenses."""
    image, matrix = scene.image, compute_face_matrix(scene.face)
    radii, exponent = rng.uniform((0.14, 0.085), (0.17, 0.14)), rng.uniform(2, 4.5)
    lenses, rims = (
        [make_superellipse(eye, tuple(radii + margin), exponent) for eye in EYE_CENTERS]
        for margin in (0, rng.uniform(0.008, 0.03))
    )
    bridge = make_superellipse((0, -0.16), (0.45, 0.014), 8)
    lens_mask, color = draw_mask(image, matrix, *lenses), rng.uniform(5, 45, 3)
    image = blend_layer(image, color, draw_mask(image, matrix, *rims, bridge) * (1 - lens_mask))
    opacity = rng.choice((0.1, 0.9)) + 0.1 * sample_smooth_field(image, rng, 12).clip(-1, 1)
    return scene._replace(image=blend_layer(image, color, (lens_mask * opacity).astype(np.float32)))


def add_medical_mask(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Draw a pleated mask over the nose and mouth."""
    # The right half, from the bridge of the nose to the chin.
    half = np.array(
        [(0.03, -0.05), (0.2, 0.02), (0.44, 0.06), (0.43, 0.3), (0.3, 0.52), (0.1, 0.62)]
    )
    strap = np.array([(0.42, 0.06), (0.52, -0.06), (0.52, -0.035), (0.42, 0.085)])
    outline = np.concatenate([half, half[::-1] * (-1, 1)]) + rng.normal(0, 0.012, (12, 2))
    matrix = compute_face_matrix(scene.face)
    mask = draw_mask(scene.image, matrix, outline, strap, strap * (-1, 1))
    size = get_face_size(scene)
    color = rng.choice([(235, 205, 160), (230, 230, 230), (35, 35, 35), rng.uniform(30, 220, 3)])
    pleats = np.sin(
        np.arange(len(mask))[:, None] * 55 / size + 2 * sample_smooth_field(mask, rng, 8)
    )
    shading = 0.6 + 0.4 * blur_mask(mask, size / 3) + 0.05 * pleats
    shading += 0.1 * sample_smooth_field(mask, rng, 16)
    exposure = np.clip(compute_face_color(scene).max() / 170, 0.4, 1)
    cloth = scale_pixels(np.full_like(scene.image, color), shading * exposure)
    return scene._replace(image=blend_layer(scene.image, cloth, blur_mask(mask, 2)))


def blur_background(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Blur everything but the head and shoulders, as a video call does."""
    size = get_face_size(scene)
    head = make_superellipse((0, -0.12), tuple(rng.uniform((0.52, 0.75), (0.7, 0.95))))
    shoulders = make_superellipse((0, rng.uniform(1.7, 2)), (rng.uniform(1.1, 1.6), 1.3), 2.5)
    mask = draw_mask(scene.image, compute_face_matrix(scene.face), head, shoulders)
    mask = blur_mask(mask, size * rng.uniform(0.03, 0.15))
    kernel = (2 * round(size * rng.uniform(0.04, 0.25)) + 1,) * 2
    return scene._replace(image=blend_layer(cv2.stackBlur(scene.image, kernel), scene.image, mask))


def roll_camera(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Rotate the frame about the face by up to 35 degrees."""
    matrix = cv2.getRotationMatrix2D(scene.face.center, rng.uniform(-35, 35), 1)
    size = scene.image.shape[1::-1]
    image = cv2.warpAffine(scene.image, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    return scene._replace(image=image)


def simulate_low_light(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Darken the frame unevenly, and add the noise of a sensor at high gain."""
    light = rng.uniform(0.3, 0.8) * (1 + 0.3 * sample_smooth_field(scene.image, rng, 2))
    pixels = scene.image * light[..., None] * rng.uniform(0.85, 1.15, 3).astype(np.float32)
    noise = cv2.blur(rng.standard_normal(pixels.shape, np.float32), (int(rng.integers(1, 4)),) * 2)
    pixels += rng.uniform(0, 14) + rng.uniform(0.2, 1.2) * np.sqrt(pixels.clip(0) + 10) * noise
    return scene._replace(image=cv2.convertScaleAbs(pixels.clip(0)))


def simulate_webcam(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Apply a cheap camera's tones: haze or clipped highlights, a color cast, and vignetting."""
    image = adjust_saturation(scene.image, rng.uniform(0.5, 1.1))
    levels = np.linspace(0, 1, 256)[:, None] ** rng.uniform(0.7, 1.1) * rng.uniform(0.93, 1.07, 3)
    black, white = rng.uniform(0, 35), rng.uniform(200, 290)
    table = (black + (white - black) * levels).clip(0, 255).astype(np.uint8)[:, None]
    light = 1 + 0.12 * sample_smooth_field(image, rng)
    return scene._replace(image=scale_pixels(cv2.LUT(image, table), light))


def add_lens_flare(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Add the smooth haze of a bright window or lamp."""
    haze = (sample_smooth_field(scene.image, rng, 2) + 0.4).clip(0, 1) * rng.uniform(0.15, 0.55)
    return scene._replace(image=blend_layer(scene.image, rng.uniform(210, 255, 3), haze))


def convert_to_grayscale(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Remove the color, as a monochrome camera does."""
    return scene._replace(image=adjust_saturation(scene.image, 0))


#: Each condition with its probability, in the order in which they are applied.
CONDITIONS: dict[Callable[[ContextImage, np.random.Generator], ContextImage], float] = {
    add_glasses: 0.08,
    add_medical_mask: 0.12,
    blur_background: 0.1,
    roll_camera: 0.12,
    add_lens_flare: 0.12,
    simulate_webcam: 0.45,
    simulate_low_light: 0.2,
    convert_to_grayscale: 0.07,
}


def apply_random_conditions(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Apply each of ``CONDITIONS`` with its probability."""
    for apply_condition, probability in CONDITIONS.items():
        if rng.random() < probability:
            scene = apply_condition(scene, rng)
    return scene
