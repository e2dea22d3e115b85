"""A trained network behind one interface, whether torch or ONNX Runtime runs it."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Protocol

import numpy as np

from mmsafas.errors import UserError
from mmsafas.evaluation.probability import compute_live_probability
from mmsafas.faces.context import ContextImage
from mmsafas.faces.detection import Detector
from mmsafas.faces.views import make_evaluation_view
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.inference.backends.bundle import Bundle, is_starter

#: One ``(size, size, 3)`` uint8 RGB image for each branch of the model.
type FaceViews = Sequence[np.ndarray]


class Network(Protocol):
    """A trained network and its metadata."""

    metadata: ModelMetadata
    yunet: Detector | None  # the detector that is stored with the model

    def compute_logits(self, views: Sequence[np.ndarray]) -> np.ndarray:
        """Map ``(batch, size, size, 3)`` uint8 RGB for each view to ``(batch, hyperplanes)``."""

    def save(self, metadata: ModelMetadata, out: Path | None = None) -> None:
        """Save the model with ``metadata``, in place or as a copy at ``out``."""


def load_network(path: str | Path, device: str | None = None) -> Network:
    """Load a bundle, by its directory or one of its files, or else a checkpoint or a starter."""
    path = Path(path)
    if not is_starter(path) and (path.is_dir() or path.suffix in (".onnx", ".json")):
        return Bundle(path if path.is_dir() else path.parent, device)
    try:
        from mmsafas.inference.backends.torch_network import TorchNetwork
    except ModuleNotFoundError as error:
        raise UserError(f"{path} needs {error.name}; a light install runs only bundles") from None
    with redirect_stdout(sys.stderr):  # the mm packages log to stdout, which holds the results
        return TorchNetwork(path, device)


def make_face_views(
    metadata: ModelMetadata, crop: np.ndarray | None, context_image: ContextImage | None = None
) -> FaceViews:
    """Return the evaluation view for each branch of the model."""
    return tuple(make_evaluation_view(view, crop, context_image) for view in metadata.views)


def score_faces(network: Network, faces: Sequence[FaceViews]) -> np.ndarray:
    """Return each face's probability of live, from one forward pass."""
    batches = [np.stack(views) for views in zip(*faces, strict=True)]
    return compute_live_probability(network.compute_logits(batches))
