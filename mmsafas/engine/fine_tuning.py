"""Transfers the weights of a run with other sources or other losses to a new model."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from mmsafas.models import FASClassifier

_LOSS_PREFIXES = ("neck.", "losses.")


def transfer_weights(
    weights: Mapping[str, Tensor], previous_sources: Sequence[str], model: FASClassifier
) -> dict[str, Tensor]:
    """Return ``weights`` with the keys and shapes of ``model``.

    A source keeps its hyperplane, and a new source starts from the mean hyperplane. A layer of a
    loss is transferred if its shape matches, and otherwise keeps its initial value.
    """
    transferred = {key: weights[key] for key in weights if not key.startswith(_LOSS_PREFIXES)}
    sources = model.metadata.sources if model.metadata else ()
    for key, initial in model.state_dict().items():
        stored = weights.get(key, initial)
        if key.startswith(_LOSS_PREFIXES):
            transferred[key] = stored if stored.shape == initial.shape else initial
        elif key in ("head.planes", "head.biases") and key in weights:
            is_per_source = len(stored) == len(previous_sources)
            rows = dict(zip(previous_sources, stored, strict=True)) if is_per_source else {}
            names = sources if len(sources) == len(initial) else [""] * len(initial)
            transferred[key] = torch.stack([rows.get(name, stored.mean(0)) for name in names])
    return transferred
