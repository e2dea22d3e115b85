"""The fitted cascade. Prediction needs only NumPy and OpenCV, and its file holds only arrays."""

import zipfile
from dataclasses import astuple, dataclass, field
from pathlib import Path

import numpy as np

from mmsafas.errors import UserError
from mmsafas.faces.crop import Box
from mmsafas.landmarks.appearance import compute_descriptors, crop_canvas, to_image_points
from mmsafas.utils import atomic

FORMAT_VERSION = 1
#: The stored key of each array of ``Cascade`` and of ``Stage``, in the order of their fields.
_CASCADE_KEYS = ("detector", "mean_shape", "shape_basis", "mean_pattern", "pattern_basis")
_STAGE_KEYS = ("reach", "typical_texture", "typical_colour", "to_visibility", "to_shape")
#: The weight of the learned occlusion patterns in a visibility estimate.
PATTERN_WEIGHT = 2.0


def is_occluded(visibility: np.ndarray) -> np.ndarray:
    """Return a mask of the points that are more likely occluded than visible."""
    return visibility < 0.5


def _apply_regression(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return inputs @ weights[:-1] + weights[-1]  # the last row is the intercept


@dataclass
class Stage:
    """Two linear regressions, which update the visibility and then the shape."""

    radius: np.ndarray  # of the descriptors, in canvas pixels
    mean_texture: np.ndarray  # of each point, over the samples in which it is visible
    mean_color: np.ndarray
    visibility_weights: np.ndarray  # empty in a cascade that ignores occlusion
    shape_weights: np.ndarray

    def make_visibility_inputs(
        self, texture: np.ndarray, color: np.ndarray, shape: np.ndarray, visibility: np.ndarray
    ) -> np.ndarray:
        """Use each point's deviation from its mean appearance, which suits any occluder."""
        texture_error = np.linalg.norm(texture - self.mean_texture, axis=2, keepdims=True)
        errors = np.dstack([2 * texture_error, np.minimum(np.abs(color - self.mean_color), 1.5)])
        return np.hstack([errors.reshape(len(shape), -1), shape, visibility])

    def make_shape_inputs(
        self, texture: np.ndarray, visibility: np.ndarray, shape: np.ndarray
    ) -> np.ndarray:
        weighted = (texture - self.mean_texture) * np.sqrt(visibility)[..., None]
        return np.hstack([weighted.reshape(len(shape), -1), shape])


@dataclass
class Cascade:
    """A cascaded regressor of facial landmarks and their visibility.

    ``mmsafas landmarks fit`` writes one, and ``Cascade.load`` reads it. Internally a shape is a
    vector of coefficients, whose points on the canvas are ``mean_shape + shape @ shape_basis``.

    Attributes:
        detector: The name of the face detector whose boxes it was fitted to, as a string array.
    """

    detector: np.ndarray
    mean_shape: np.ndarray
    shape_basis: np.ndarray
    mean_pattern: np.ndarray
    pattern_basis: np.ndarray
    stages: list[Stage] = field(default_factory=list)

    def predict(self, image: np.ndarray, face: Box) -> tuple[np.ndarray, np.ndarray]:
        """Locate the landmarks of a face.

        Args:
            image: ``(H, W, 3)`` uint8 RGB.
            face: The face's box in ``image``.

        Returns:
            ``(points, 2)`` image coordinates, and ``(points,)`` probabilities of being visible.
        """
        canvas, view = crop_canvas(image, face)
        shape, visibility = self.run_stages([canvas])
        return to_image_points(self._to_points(shape)[0], view), visibility[0]

    def occluded_share(self, image: np.ndarray, face: Box) -> float:
        """Return the fraction of occluded points. It suits ``FASInferencer(occlusion=...)``."""
        return float(is_occluded(self.predict(image, face)[1]).mean())

    def run_stages(self, canvases: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return each canvas's shape and visibility, starting from the fully visible mean shape."""
        shape = np.zeros((len(canvases), len(self.shape_basis)), np.float32)
        visibility = np.ones((len(canvases), len(self.mean_pattern)), np.float32)
        for stage in self.stages:
            texture, color = self.describe_points(canvases, shape, float(stage.radius))
            if stage.visibility_weights.size:
                inputs = stage.make_visibility_inputs(texture, color, shape, visibility)
                visibility = self.update_visibility(stage, inputs, visibility)
            inputs = stage.make_shape_inputs(texture, visibility, shape)
            shape = shape + _apply_regression(stage.shape_weights, inputs)
        return shape, visibility

    def _to_points(self, shape: np.ndarray) -> np.ndarray:
        return (self.mean_shape + shape @ self.shape_basis).reshape(len(shape), -1, 2)

    def describe_points(
        self, canvases: list[np.ndarray], shape: np.ndarray, radius: float
    ) -> tuple[np.ndarray, ...]:
        """Return the texture and color descriptors at each canvas's points."""
        faces = zip(canvases, self._to_points(shape), strict=True)
        descriptors = (compute_descriptors(*face, radius) for face in faces)
        return tuple(map(np.stack, zip(*descriptors, strict=True)))

    def update_visibility(
        self, stage: Stage, inputs: np.ndarray, visibility: np.ndarray
    ) -> np.ndarray:
        """Apply the stage's regression, regularized toward the training occlusion patterns.

        This minimizes the squared distance to the regression's estimate plus ``PATTERN_WEIGHT``
        times the reconstruction error of a linear autoencoder of those patterns.
        """
        estimate = visibility + _apply_regression(stage.visibility_weights, inputs)
        code = (estimate - self.mean_pattern) @ self.pattern_basis.T
        pattern = self.mean_pattern + code @ self.pattern_basis
        return np.clip((estimate + PATTERN_WEIGHT * pattern) / (1 + PATTERN_WEIGHT), 0, 1)

    def save(self, path: str | Path) -> None:
        """Write the model atomically, as an ``.npz`` file."""
        *values, stages = astuple(self)
        values += map(np.stack, zip(*stages, strict=True))
        arrays = dict(zip(_CASCADE_KEYS + _STAGE_KEYS, values, strict=True))
        with atomic.replace_file(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, format=FORMAT_VERSION, **arrays)

    @classmethod
    def load(cls, path: str | Path) -> Cascade:
        """Read a model that ``save`` wrote, without unpickling.

        Raises:
            UserError: If ``path`` is not such a model, or has a newer format.
        """
        try:
            with np.load(path, allow_pickle=False) as arrays:
                version = int(arrays["format"])
                cascade = cls(*(arrays[key] for key in _CASCADE_KEYS))
                rows = zip(*(arrays[key] for key in _STAGE_KEYS), strict=True)
                cascade.stages += (Stage(*row) for row in rows)
        except ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile:
            raise UserError(f"{path} is not a model from `mmsafas landmarks fit`") from None
        if version > FORMAT_VERSION:
            raise UserError(f"{path} has format {version}, from a newer mmsafas; upgrade mmsafas")
        return cascade
