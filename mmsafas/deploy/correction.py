"""Fitting of a linear correction to a model's hyperplanes and threshold, from a few samples."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from mmsafas.evaluation.probability import compute_live_probability

#: The weight of the original model's logits in the regression; 1 leaves them unscaled.
_PRIOR_WEIGHT = 0.5
_L2_PENALTY = 1e-4


class Correction(NamedTuple):
    """``weights`` and ``bias`` to add to every hyperplane, and the new, never lower, threshold."""

    weights: np.ndarray
    bias: float
    threshold: float

    def predict_accepted(self, features: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Return whether the corrected model accepts each view, as ``(samples, views)``."""
        change = features[..., : len(self.weights)] @ self.weights + self.bias
        return compute_live_probability(logits + change[..., None]) >= self.threshold


def fit_to_both_classes(
    features: np.ndarray, logits: np.ndarray, is_live: np.ndarray, threshold: float
) -> Correction:
    """Fit a class-balanced logistic regression, with the original logits as its offset.

    Args:
        features: ``(samples, views, channels)``. Without channels, only the threshold
            changes.
        logits: ``(samples, views, hyperplanes)``.
        is_live: ``(samples,)``.
        threshold: The model's current threshold.
    """
    labels = np.repeat(is_live, logits.shape[1])
    inputs = features.reshape(len(labels), features.shape[-1]).astype(np.float64)
    mean = inputs.mean(0)
    scale = (inputs.std(0) + 1e-3) * np.sqrt(inputs.shape[1])
    inputs = np.column_stack([np.ones(len(inputs)), (inputs - mean) / scale])
    offsets = _PRIOR_WEIGHT * (logits.mean(-1).ravel() - _to_logit(threshold))
    sign, balance = 2.0 * labels - 1, 0.5 / np.where(labels, labels.sum(), (~labels).sum())

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margin = sign * (inputs @ weights + offsets)
        gradient = inputs.T @ (-sign * balance * expit(-margin)) + _L2_PENALTY * weights
        return balance @ np.logaddexp(0, -margin) + _L2_PENALTY * weights @ weights / 2, gradient

    # scikit-learn's LogisticRegression does not support an offset.
    solution = minimize(compute_loss, np.zeros(inputs.shape[1]), jac=True, method="L-BFGS-B")
    fitted = solution.x / _PRIOR_WEIGHT
    weights, boundary = fitted[1:] / scale, _to_logit(threshold) - fitted[0]
    if not len(weights):
        return Correction(weights, 0.0, max(threshold, _to_probability(boundary)))
    return Correction(weights, float(fitted[0] - mean @ weights), threshold)


def fit_to_live(logits: np.ndarray, threshold: float) -> Correction:
    """Raise the threshold halfway to the lower quartile of the live scores, if that is higher.

    A camera that raises live scores raises attack scores too. Moving all the way would
    overfit these few recordings, and reject later live samples.
    """
    quartile = np.quantile(compute_live_probability(logits), 0.25, method="lower")
    midpoint = (_to_logit(threshold) + _to_logit(quartile)) / 2
    return Correction(np.zeros(0), 0.0, max(threshold, _to_probability(midpoint)))


def _to_logit(probability: float) -> float:
    return float(np.clip(logit(probability), -20, 20))


def _to_probability(value: float) -> float:
    return float(expit(np.clip(value, -20, 20)))
