"""The checkpoint format: tensors and primitive values, with the model's metadata."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmsafas.errors import UserError
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.formats.torch_files import read_tensors
from mmsafas.utils import atomic

METADATA_KEY = "mmsafas"


def to_primitives(value: Any) -> Any:
    """Convert ``value`` to types that ``torch.load(weights_only=True)`` accepts."""
    if isinstance(value, dict):
        return {key: to_primitives(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_primitives, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str | torch.Tensor):
        return value
    return value.__name__ if isinstance(value, type) else str(value)


def save_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    """Write ``checkpoint`` to ``path`` atomically."""
    # With a Python file object, a full disk raises an OSError that names the cause.
    with atomic.replace_file(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(checkpoint, file)


def read_checkpoint(path: Path) -> tuple[dict[str, Any], ModelMetadata]:
    """Return a checkpoint's content and its validated metadata, or raise ``UserError``."""
    checkpoint = read_tensors(path)
    if not isinstance(checkpoint, dict) or not checkpoint.get(METADATA_KEY):
        raise UserError(f"{path} is not an mmsafas checkpoint: its keys do not fit")
    return checkpoint, ModelMetadata.from_stored(checkpoint[METADATA_KEY], path)
