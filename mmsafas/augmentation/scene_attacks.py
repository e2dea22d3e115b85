"""Presentation attacks that are simulated from live frames.

Each function takes a live ``scene`` and returns the attack's frame and face box. The attack shows
the scene's own face, so neither identity nor background predicts the label, and no sample leaks
into another's fold. Images are BGR uint8.
"""

import math
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from mmsafas.augmentation.compositing import (
    EYE_CENTERS,
    blend_layer,
    blur_mask,
    cast_shadow,
    compute_face_color,
    compute_face_matrix,
    draw_mask,
    get_face_size,
    make_superellipse,
    scale_pixels,
    transform_points,
)
from mmsafas.augmentation.scenes import mirror_scene
from mmsafas.augmentation.surfaces import render_paper, render_screen
from mmsafas.faces.context import ContextImage
from mmsafas.faces.crop import Box

type SceneAttack = Callable[[ContextImage, np.random.Generator], ContextImage]


def simulate_paper_mask(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Cover the face with a printed one: flat or bent, and with or without eye holes."""
    matrix = _sample_pose(scene.face, rng, scale=(0.92, 1.15), shift=0.05)
    if rng.random() < 0.4:  # the face alone, inside the wearer's hair or hood
        center, radii = rng.uniform(-0.06, 0.02), rng.uniform((0.42, 0.54), (0.54, 0.68))
    else:
        center, radii = rng.uniform(-0.2, -0.12), rng.uniform((0.46, 0.72), (0.6, 0.86))
    vertex_count = int(rng.choice((12, 24, 48, 96)))
    outline = make_superellipse((0, center), tuple(radii), rng.uniform(2, 2.8), vertex_count)
    outline[:, 0] *= 1 - rng.uniform(0, 0.45) * outline[:, 1].clip(0) ** 2  # the chin tapers
    outline += rng.normal(0, 0.25 / vertex_count, outline.shape)
    mask = draw_mask(scene.image, matrix, outline)
    paper = _render_print(scene, matrix, rng)
    if rng.random() < 0.25:  # the cut edge shows unprinted paper
        inner = draw_mask(
            scene.image, matrix, outline * rng.uniform(0.94, 0.985) + rng.normal(0, 0.008, 2)
        )
        paper = blend_layer(paper, _sample_paper_color(scene, rng), 1 - inner)
    if rng.random() < 0.4:  # the print includes the neck
        neck = make_superellipse((0, 0.5), tuple(rng.uniform((0.26, 0.25), (0.38, 0.5))), 12)
        mask = np.maximum(mask, draw_mask(scene.image, matrix, neck))
    if rng.random() < 0.4:
        radii = rng.uniform((0.07, 0.035), (0.13, 0.075))
        holes = [make_superellipse(eye, tuple(radii), rng.uniform(1.7, 4)) for eye in EYE_CENTERS]
        if rng.random() < 0.25:
            holes.append(make_superellipse((0, 0.29), (0.19, 0.07), 2.5))
        mask *= 1 - draw_mask(scene.image, matrix, *holes)
    image = blend_layer(cast_shadow(scene, mask, rng), paper, mask)
    if rng.random() < 0.15:
        image = _draw_fingers(scene._replace(image=image), matrix, outline, rng)
    return ContextImage(image, _project_box(scene.face, matrix))


def simulate_cutout(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Hold a rectangular print in front of the scene, some with eye holes."""
    matrix = _sample_pose(scene.face, rng, scale=(0.5, 1.1), shift=0.25)
    center, radii = rng.uniform(-0.15, 0.15, 2), rng.uniform((0.58, 0.8), (1.2, 1.4))
    outline = make_superellipse(tuple(center), tuple(radii), 60)
    outline[:, 1] += rng.uniform(-0.08, 0.08) * outline[:, 0] ** 2  # the sheet sags
    paper, mask = _render_print(scene, matrix, rng), draw_mask(scene.image, matrix, outline)
    if rng.random() < 0.5:
        inner = draw_mask(scene.image, matrix, outline * rng.uniform(0.78, 0.96, 2))
        paper = blend_layer(paper, _sample_paper_color(scene, rng), 1 - inner)
    if rng.random() < 0.2:
        holes = (make_superellipse(eye, (0.11, 0.055), 3) for eye in EYE_CENTERS)
        mask *= 1 - draw_mask(scene.image, matrix, *holes)
    image = blend_layer(cast_shadow(scene, mask, rng), paper, mask)
    image = _draw_fingers(scene._replace(image=image), matrix, outline, rng)
    return ContextImage(image, _project_box(scene.face, matrix))


def simulate_device_replay(scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    """Hold a phone or a tablet in front of the scene."""
    matrix = _sample_pose(scene.face, rng, scale=(0.4, 1.0), shift=0.3)
    center, half_width = tuple(rng.uniform(-0.25, 0.25, 2)), rng.uniform(0.65, 1.3)
    radii = np.array([half_width, half_width * rng.uniform(1.3, 2.1)])[:: rng.choice((1, 1, 1, -1))]
    radii = np.maximum(radii, 0.9 * np.array([0.7, 1]))
    exponent = rng.uniform(10, 40)
    body = make_superellipse(center, tuple(radii + rng.uniform(0.03, 0.16)), exponent, 96)
    display = make_superellipse(center, tuple(radii * (1, rng.uniform(0.7, 1))), 2 * exponent, 96)
    shown = _project_scene(mirror_scene(scene), matrix)
    image = cv2.convertScaleAbs(scene.image, alpha=rng.uniform(0.45, 1))  # exposed for the screen
    bezel_color = rng.uniform(5, 55 if rng.random() < 0.85 else 220) + rng.uniform(0, 12, 3)
    image = blend_layer(image, bezel_color, draw_mask(image, matrix, body))
    screen = render_screen(shown, rng)
    image = blend_layer(image, screen, draw_mask(image, matrix, display))
    if rng.random() < 0.5:
        image = _draw_fingers(scene._replace(image=image), matrix, body, rng)
    return ContextImage(image, _project_box(scene.face, matrix))


def simulate_recapture(
    scene: ContextImage, rng: np.random.Generator, on_screen: bool
) -> ContextImage:
    """Record ``scene`` from a screen or a print that fills the frame, so that no edge shows."""
    matrix = _sample_pose(scene.face, rng, scale=(1.05, 1.25), shift=0.03)
    shown = _project_scene(scene, matrix)
    image = render_screen(shown, rng) if on_screen else render_paper(shown, rng)
    return shown._replace(image=image)


SCENE_ATTACKS: dict[str, SceneAttack] = {
    "paper_mask": simulate_paper_mask,
    "cutout": simulate_cutout,
    "device_replay": simulate_device_replay,
    "screen_recapture": partial(simulate_recapture, on_screen=True),
    "print_recapture": partial(simulate_recapture, on_screen=False),
}


def _sample_pose(
    face: Box, rng: np.random.Generator, scale: tuple[float, float], shift: float
) -> np.ndarray:
    """Return the homography from a tilted surface's face coordinates to pixels."""
    pose = np.diag([rng.uniform(0.92, 1.04), 1, 1 / rng.uniform(*scale)])
    pose[:2, 2], pose[2, :2] = rng.uniform(-shift, shift, 2), rng.uniform(-0.08, 0.08, 2)
    return compute_face_matrix(face, rng.normal(0, 4)) @ pose


def _project_box(face: Box, matrix: np.ndarray) -> Box:
    """Return the box, with the shape of ``face``, of a face that ``matrix`` maps to pixels."""
    corners = transform_points(np.array([[-0.5, -0.5], [0.5, 0.5]]), matrix)
    (x, y), scale = corners.mean(0).tolist(), math.dist(*corners) / math.sqrt(8 * face.area)
    half_width, half_height = scale * face.width, scale * face.height
    return Box(x - half_width, y - half_height, x + half_width, y + half_height)


def _project_scene(scene: ContextImage, matrix: np.ndarray) -> ContextImage:
    """Resample ``scene`` so that ``matrix`` maps its face coordinates to pixels."""
    homography = matrix @ np.linalg.inv(compute_face_matrix(scene.face))
    face, image = _project_box(scene.face, matrix), scene.image
    if (step := scene.face.width / face.width) > 1.3:
        image = cv2.GaussianBlur(image, (0, 0), 0.35 * step)
    size = image.shape[1::-1]
    image = cv2.warpPerspective(image, homography, size, borderMode=cv2.BORDER_REPLICATE)
    return ContextImage(image, face)


def _render_print(scene: ContextImage, matrix: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mirrored print of ``scene``, bent into a cylinder half of the time."""
    shown = _project_scene(mirror_scene(scene), matrix)
    paper, size, x = render_paper(shown, rng), get_face_size(shown), shown.face.center[0]
    gain = np.full(paper.shape[:2], rng.uniform(0.85, 1.2))
    if rng.random() < 0.5:
        columns, rows = np.indices(paper.shape[:2], np.float32)[::-1]
        offsets = ((columns - x) / size).clip(-1, 1)
        columns += size * rng.uniform(0.1, 0.4) * offsets**3
        paper = cv2.remap(paper, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        gain *= 1.08 - rng.uniform(0.1, 0.5) * (offsets - rng.uniform(-0.3, 0.3)).clip(-1, 1) ** 2
    return scale_pixels(paper, gain)


def _sample_paper_color(scene: ContextImage, rng: np.random.Generator) -> np.ndarray:
    brightness = np.clip(compute_face_color(scene).max() * rng.uniform(1.1, 1.7), 110, 245)
    return brightness * rng.uniform(0.95, 1.03, 3)


def _draw_fingers(
    scene: ContextImage, matrix: np.ndarray, outline: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the scene's image with fingertips on the left or right edge of ``outline``."""
    edge = rng.choice((outline[:, 0].min(), outline[:, 0].max())) * 1.08
    top, radii = rng.uniform(0, 0.5), (rng.uniform(0.12, 0.22), 0.062)
    tips = [
        make_superellipse((edge + rng.normal(0, 0.02), top + 0.14 * index), radii, 2.6)
        for index in range(rng.integers(5))
    ]
    mask = draw_mask(scene.image, matrix, *tips)
    shading = 0.3 + 0.75 * blur_mask(mask, 0.08 * get_face_size(scene))
    skin = np.full_like(scene.image, compute_face_color(scene).clip(0, 255))
    return blend_layer(scene.image, scale_pixels(skin, shading), mask)
