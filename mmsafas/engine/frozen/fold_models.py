"""Copies of a frozen model that share its encoders, one for each cross-validation fold."""

import copy
import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from mmsafas.formats.manifest import Clips
from mmsafas.models import FASClassifier

#: In a checkpoint's ``meta``: each fold model's ``get_trainable_state``, by ``hash_fold``.
FOLD_MODELS = "mmsafas_fold_models"
_SAMPLES_PER_CHUNK = 256


def copy_model(model: FASClassifier, domains: Sequence[int]) -> FASClassifier:
    """Copy ``model`` with the hyperplanes of ``domains``, sharing its frozen encoders."""
    model = copy.deepcopy(model, {id(model.backbone.encoders): model.backbone.encoders})
    head = model.head
    model.num_domains = head.num_domains = len(domains)
    if len(head.planes) > 1:
        head.planes = nn.Parameter(head.planes.data[list(domains)])
        if head.biases is not None:
            head.biases = nn.Parameter(head.biases.data[list(domains)])
    return model


def get_trainable_state(model: FASClassifier) -> dict[str, Tensor]:
    """Return a copy of the state of ``model`` without that of its frozen encoders."""
    return {
        key: value.cpu().clone()
        for key, value in model.state_dict().items()
        if not key.startswith("backbone.encoders.")
    }


def copy_with_state(model: FASClassifier, state: Mapping[str, Tensor]) -> FASClassifier:
    """Return a copy of ``model`` with ``state``, ignoring training-only modules that it lacks."""
    model = copy_model(model, range(len(state["head.planes"])))
    model.load_state_dict({key: state.get(key, value) for key, value in model.state_dict().items()})
    return model


def hash_fold(left_out: Clips) -> str:
    """Return an identifier of the clips that a fold model was not trained on."""
    keys = sorted((left_out.domain + "/" + left_out.key).tolist())
    return hashlib.sha256("\n".join(keys).encode()).hexdigest()


def score_table(model: FASClassifier, table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the ``(rows, passes, views)`` scores of a feature table, without copying it."""
    scores = np.empty((len(rows), *table.shape[1:3]))
    for start in range(0, len(rows), _SAMPLES_PER_CHUNK):
        chunk = slice(start, start + _SAMPLES_PER_CHUNK)
        features = torch.from_numpy(table[rows[chunk], ..., 1:]).flatten(0, 2)
        features = model.extract_exact_features(features.to(model.data_preprocessor.device))
        scores[chunk] = model.head.compute_scores(features).reshape(-1, *scores.shape[1:])
    return scores
