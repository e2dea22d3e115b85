"""Training of the cascade, one stage at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer
from sklearn.linear_model import Ridge

from mmsafas.errors import UserError
from mmsafas.faces.crop import Box
from mmsafas.faces.detection import load_detector
from mmsafas.faces.search import find_faces
from mmsafas.landmarks.annotations import Annotation
from mmsafas.landmarks.appearance import CANVAS_SIZE, crop_canvas, to_canvas_points
from mmsafas.landmarks.cascade import Cascade, Stage
from mmsafas.landmarks.occluders import add_occluder, is_covered
from mmsafas.media.images import require_image

MIN_FACES = 10
STAGE_RADII = (6.0, 4.0, 3.0, 2.5, 2.0, 1.5, 1.5)
SHAPE_MODES, PATTERN_MODES = 32, 24
SHAPE_PENALTY, VISIBILITY_PENALTY = 0.04, 0.02  # ridge penalties per sample


class TrainingFace(NamedTuple):
    """A canvas and its points, which are NaN where missing."""

    canvas: np.ndarray
    points: np.ndarray
    visible: np.ndarray | None


def locate_faces(
    annotations: Sequence[Annotation], detector: str = "mtcnn", yunet: Path | None = None
) -> tuple[list[TrainingFace], list[Path]]:
    """Crop each annotated face by its detected box. Also return the images without a detection."""
    faces, skipped_paths = [], []
    for annotation in annotations:
        image = require_image(annotation.image_path)
        known = annotation.points[np.isfinite(annotation.points).all(1)]
        outline = Box(*known.min(0), *known.max(0)) if len(known) else Box(0, 0, 0, 0)
        boxes = find_faces(load_detector(detector, yunet), image)
        box = max(boxes, key=outline.compute_iou, default=None)
        if box is None or not outline.compute_iou(box):
            skipped_paths.append(annotation.image_path)
            continue
        canvas, view = crop_canvas(image, box)
        points = to_canvas_points(annotation.points, view)
        faces.append(TrainingFace(canvas, points, annotation.visible))
    return faces, skipped_paths


def fit_cascade(
    faces: Sequence[TrainingFace],
    detector: str = "mtcnn",
    samples: int = 2500,
    seed: int = 0,
    with_visibility: bool = True,
) -> Cascade:
    """Fit each stage to the earlier stages' residuals on ``samples`` new random variations."""
    if len(faces) < MIN_FACES or samples < 100:
        counts = f"{len(faces)} annotated faces and {samples} variations"
        raise UserError(f"too few samples to fit: {counts}, where {MIN_FACES} and 100 are needed")
    rng, imputed = np.random.default_rng(seed), _impute_points(faces)
    _, points, visible = _sample_variations(faces, imputed, samples, rng)
    shapes = PCA(min(SHAPE_MODES, points[0].size), random_state=0).fit(points.reshape(samples, -1))
    patterns = PCA(min(PATTERN_MODES, visible.shape[1]), random_state=0).fit(visible)
    # In units that suit the ridge penalty: a coefficient of 1 moves each point about 2 pixels.
    unit = np.float32(2 * visible.shape[1] ** 0.5)
    basis = unit * shapes.components_
    cascade = Cascade(np.array(detector), shapes.mean_, basis, patterns.mean_, patterns.components_)
    for radius in STAGE_RADII:
        canvases, points, visible = _sample_variations(faces, imputed, samples, rng)
        shape, visibility = cascade.run_stages(canvases)
        texture, color = cascade.describe_points(canvases, shape, radius)
        weights = visible[..., None] / np.maximum(visible.sum(0), 1)[:, None]
        empty = np.zeros(0, np.float32)
        means = (weights * texture).sum(0), (weights * color).sum(0)
        stage = Stage(np.array(radius), *means, empty, empty)
        if with_visibility:
            inputs = stage.make_visibility_inputs(texture, color, shape, visibility)
            residuals = visible - visibility
            stage.visibility_weights = _fit_ridge(inputs.copy(), residuals, VISIBILITY_PENALTY)
            visibility = cascade.update_visibility(stage, inputs, visibility)
        target_shape = shapes.transform(points.reshape(samples, -1)) / unit
        inputs = stage.make_shape_inputs(texture, visibility, shape)
        stage.shape_weights = _fit_ridge(inputs, target_shape - shape, SHAPE_PENALTY)
        cascade.stages.append(stage)
    return cascade


def _fit_ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Return the weights, with the intercept as their last row. ``inputs`` is overwritten."""
    model = Ridge(penalty * len(inputs), copy_X=False).fit(inputs, targets)
    return np.vstack([model.coef_.T, model.intercept_]).astype(np.float32)


def _impute_points(faces: Sequence[TrainingFace]) -> np.ndarray:
    """Estimate missing points from the faces whose other points are nearest."""
    shapes = np.stack([face.points.ravel() for face in faces])
    if (is_always_missing := np.isnan(shapes).all(0)).any():
        raise UserError(f"point {is_always_missing.argmax() // 2} is missing from every .pts file")
    return KNNImputer(weights="distance").fit_transform(shapes).reshape(len(faces), -1, 2)


def _sample_variations(
    faces: Sequence[TrainingFace], imputed: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Jitter ``count`` faces as a detector's box varies, and occlude most of them."""
    canvases, shapes, patterns = [], [], []
    size, center = (CANVAS_SIZE, CANVAS_SIZE), CANVAS_SIZE / 2
    for index in np.resize(rng.permutation(len(faces)), count).tolist():
        face = faces[index]
        matrix = cv2.getRotationMatrix2D((center, center), rng.normal(0, 5), rng.normal(1, 0.05))
        matrix[:, :2] += rng.normal(0, 0.02, (2, 2))
        matrix[:, 2] = center * (1 - matrix[:, :2].sum(1)) + rng.normal(0, 3, 2)
        canvas = cv2.warpAffine(face.canvas, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        points = imputed[index] @ matrix[:, :2].T + matrix[:, 2]
        visible = np.isfinite(face.points).all(1)  # a missing point counts as occluded
        if face.visible is not None:
            visible &= face.visible
        elif rng.random() < 0.8:
            canvas, mask = add_occluder(canvas, rng)
            visible &= ~is_covered(mask, points)
        canvases.append(canvas)
        shapes.append(points)
        patterns.append(visible)
    return canvases, np.array(shapes, np.float32), np.array(patterns, np.float32)
