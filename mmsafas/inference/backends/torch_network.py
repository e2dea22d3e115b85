"""A checkpoint as a network, rebuilt from its metadata."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch

from mmsafas.errors import UserError
from mmsafas.faces.detection import Detector
from mmsafas.formats.checkpoint import METADATA_KEY, read_checkpoint, save_checkpoint
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.formats.torch_files import read_tensors
from mmsafas.inference.backends.bundle import is_starter
from mmsafas.model_zoo.starter import build_starter_checkpoint
from mmsafas.models.rebuild import rebuild_for_inference
from mmsafas.utils.devices import choose_device


class TorchNetwork:
    """A ``Network`` from a checkpoint or a starter. Threads run it one at a time."""

    yunet: Detector | None = None

    def __init__(self, path: Path, device: str | None = None) -> None:
        self._lock = Lock()  # the preprocessor reuses its buffers
        self.path = path
        self._starter_meta: dict[str, Any] | None = None
        if is_starter(path):
            checkpoint = build_starter_checkpoint(path)
            self.metadata = ModelMetadata.from_stored(checkpoint[METADATA_KEY], path)
            self._starter_meta = checkpoint["meta"]
        else:
            checkpoint, self.metadata = read_checkpoint(path)
        if steps := self.metadata.custom_test_steps:
            raise UserError(
                f"{path} was tested with {steps[0]}, which inference cannot reproduce; "
                "train it with CenterView alone as its test pipeline"
            )
        self.model = rebuild_for_inference(self.metadata, checkpoint["state_dict"])
        try:
            self.model.to(device or choose_device()).eval()
        except RuntimeError, AssertionError:
            raise UserError(f"the device {device!r} is not available") from None

    @torch.inference_mode()
    def compute_logits(self, views: Sequence[np.ndarray]) -> np.ndarray:
        return self.model.head.compute_logits(self.extract_features(views)).cpu().numpy()

    @torch.inference_mode()
    def extract_features(self, views: Sequence[np.ndarray]) -> torch.Tensor:
        """Return the ``(batch, channels)`` features that the head takes."""
        with self._lock:
            return self.model.extract_exact_features(
                self.model.data_preprocessor.convert_views(views)
            )

    def save(self, metadata: ModelMetadata, out: Path | None = None) -> None:
        """Save the current weights. A starter has no file, so it requires ``out``."""
        if self._starter_meta is None:
            stored = read_tensors(self.path)
        else:
            stored = {"meta": self._starter_meta, "state_dict": {}}
        stored["state_dict"] |= {key: value.cpu() for key, value in self.model.state_dict().items()}
        save_checkpoint(out or self.path, stored | {METADATA_KEY: metadata.to_stored()})
