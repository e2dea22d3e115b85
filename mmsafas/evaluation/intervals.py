"""Confidence intervals. The correlated samples of a subject or recording are resampled together."""

from typing import Any

import numpy as np

from mmsafas.evaluation.metrics import Curve, compute_error_rates
from mmsafas.formats.scores import Scores
from mmsafas.protocols.grouping import index_groups, merge_unnamed_groups

INTERVAL_METRICS = ("auc", "eer", "hter", "apcer", "bpcer", "acer")
_MEANS_OF_TWO_RATES = ("eer", "hter", "acer")
TAIL_PROBABILITY = 0.025  # on each side of a 95% interval
#: Fewer independent groups in a class support no interval and no bound.
MIN_GROUPS = 2


def _evaluate_resample(
    scores: Scores, type_rows: dict[str, np.ndarray], copies: np.ndarray, threshold: float | None
) -> dict[str, Any] | None:
    """Compute the metrics with each sample repeated ``copies`` times. None if a class is lost.

    ``scores`` has no NaN, and ``type_rows`` is its ``group_rows_by_attack_type()``.
    """
    live = np.repeat(scores.score[scores.is_live], copies[scores.is_live])
    attacks = {name: scores.score[rows].repeat(copies[rows]) for name, rows in type_rows.items()}
    attacks = {name: values for name, values in attacks.items() if len(values)}
    if bool(len(live)) != scores.is_live.any() or bool(attacks) != bool(type_rows):
        return None
    if threshold is not None and not (len(live) and attacks):
        return compute_error_rates(live, attacks, threshold)
    curve = Curve.from_scores(np.repeat(scores.score, copies), np.repeat(scores.is_live, copies))
    eer, eer_threshold = curve.find_equal_error()
    rates = compute_error_rates(live, attacks, eer_threshold if threshold is None else threshold)
    return rates | {"auc": curve.compute_auc(), "eer": eer}


def compute_confidence_intervals(
    scores: Scores, threshold: float | None, resamples: int = 1000, seed: int = 0
) -> dict[str, tuple[float, float]]:
    """Return 95% percentile bootstrap intervals over the groups that ``scores.subject`` names.

    A metric is omitted if a class or attack type that it depends on has under ``MIN_GROUPS``.
    """
    scores = scores[~np.isnan(scores.score)]
    groups = index_groups(merge_unnamed_groups(scores.subject, scores.is_live))
    rng, type_rows = np.random.default_rng(seed), scores.group_rows_by_attack_type()
    subsets = (scores.is_live, ~scores.is_live, *type_rows.values())
    live_count, attack_count, *type_counts = (len(np.unique(groups[rows])) for rows in subsets)
    counts = {"bpcer": live_count, "apcer": min(type_counts, default=0)}
    counts["acer"] = min(counts.values())
    counts |= dict.fromkeys(("auc", "eer", "hter"), min(live_count, attack_count))
    names = [name for name in INTERVAL_METRICS if counts[name] >= MIN_GROUPS]
    resampled: list[dict[str, Any]] = []
    while names and len(resampled) < resamples:
        count = groups.max() + 1
        copies = np.bincount(rng.integers(count, size=count), minlength=count)[groups]
        if metrics := _evaluate_resample(scores, type_rows, copies, threshold):
            resampled.append(metrics)
    intervals = {}
    for name in names:
        low, high = np.quantile(
            [metrics[name] for metrics in resampled], (TAIL_PROBABILITY, 1 - TAIL_PROBABILITY)
        ).tolist()
        # Resampling cannot show an outcome that never occurred, so ten error-free groups would
        # give [0, 0]. The exact interval for no error, or for only errors, sets a minimum width.
        margin = (1 - TAIL_PROBABILITY ** (1 / counts[name])) / (
            2 if name in _MEANS_OF_TWO_RATES else 1
        )
        intervals[name] = min(low, 1 - margin), max(high, margin)
    return intervals
