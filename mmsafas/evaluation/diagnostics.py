"""The SA-FAS paper's two measures of a feature space."""

import numpy as np


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def compute_separability(features: np.ndarray, is_live: np.ndarray) -> float:
    """Compute S_sep: 1 minus the cosine between the mean live and the mean attack feature."""
    live, attack = (_normalize_rows(features[rows].mean(0)) for rows in (is_live, ~is_live))
    return float(1 - live @ attack)


def compute_alignment(features: np.ndarray, is_live: np.ndarray, hyperplanes: np.ndarray) -> float:
    """Compute S_align: the mean cosine of ``hyperplanes`` with the attack-to-live direction."""
    direction = features[is_live].mean(0) - features[~is_live].mean(0)
    return float((_normalize_rows(hyperplanes) @ _normalize_rows(direction)).mean())
