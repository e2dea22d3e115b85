"""Strict state dict loading. MMEngine only warns of a mismatch, and then tests random weights."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from mmsafas.errors import UserError


def check_keys_match(module: nn.Module, weights: Mapping[str, Any], prefix: str, *_: Any) -> None:
    """Raise ``UserError`` unless the keys and shapes of ``weights`` match those of ``module``.

    This is a ``load_state_dict`` pre-hook, so it guards every loader, including mmpretrain's tools.
    """
    expected = {k: getattr(v, "shape", None) for k, v in module.state_dict(prefix=prefix).items()}
    actual = {k: getattr(v, "shape", None) for k, v in weights.items() if k.startswith(prefix)}
    mismatches = {
        "missing": [k for k in expected if k not in actual and "num_batches_tracked" not in k],
        "unexpected": [key for key in actual if key not in expected],
        "of another shape": [k for k, shape in expected.items() if actual.get(k, shape) != shape],
    }
    counts = [f"{len(keys)} {name} (first: {keys[0]})" for name, keys in mismatches.items() if keys]
    if summary := ", ".join(counts):
        remedy = "use the config that it was trained with"
        raise UserError(f"the checkpoint's keys do not fit the model: {summary}; {remedy}")
