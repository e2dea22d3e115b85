"""Selects a threshold for a requested error rate, and bounds both rates with 95% confidence."""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betaincinv, expit, logit

from mmsafas.errors import UserError
from mmsafas.evaluation.intervals import MIN_GROUPS
from mmsafas.formats.scores import Scores
from mmsafas.protocols.grouping import index_groups, merge_unnamed_groups

CONFIDENCE = 0.95
#: A BPCER request lowers a threshold only if the bound on every APCER stays within this.
MAX_LOOSENED_APCER = 0.05
#: In logits, so that a live sample is still accepted when another runtime rounds its score.
_ROUNDING_MARGIN = 1e-3


class Request(NamedTuple):
    """``rate`` must be at most ``limit``: its upper bound, or with ``observed`` the rate itself."""

    rate: Literal["apcer", "bpcer"]
    limit: float
    observed: bool = False


class Calibration(NamedTuple):
    """The result of ``select_threshold``.

    Attributes:
        is_loosening_blocked: A lower threshold would reject fewer live samples, but the attack
            data does not support it.
        apcer_upper_bound, bpcer_upper_bound: None with fewer than ``MIN_GROUPS`` groups.
        group_counts: The independent groups behind the requested rate, by attack type or ``live``.
    """

    threshold: float
    is_loosening_blocked: bool
    apcer_upper_bound: float | None
    bpcer_upper_bound: float | None
    group_counts: dict[str, int]


class GroupedScores:
    """The samples of one attack type, or the live ones. One wrong sample is an error of its group.

    Args:
        risks: Higher is nearer to an error: an attack's score, or minus a live sample's.
        groups: Equal for samples that are not independent.
    """

    def __init__(self, risks: np.ndarray, groups: np.ndarray) -> None:
        order = np.argsort(-risks)
        self.risks = risks[order]
        self.group_risks = self.risks[np.sort(np.unique(groups[order], return_index=True)[1])]

    def count_allowed_errors(self, limit: float) -> int:
        """Return the most group errors whose bound is within ``limit``; -1 if even 0 is not."""
        if (count := len(self.group_risks)) < MIN_GROUPS:
            return -1
        return int((_compute_clopper_pearson(np.arange(count), count) <= limit).sum()) - 1

    def find_critical_risk(self, limit: float, observed: bool = False) -> float:
        """Return the highest risk that a threshold must classify correctly.

        With too few groups to support ``limit``, no error is allowed.
        """
        by_rate = self.risks[min(int(limit * len(self.risks) + 1e-9), len(self.risks) - 1)]
        by_bound = self.group_risks[max(0, self.count_allowed_errors(limit))]
        return float(by_rate if observed else max(by_rate, by_bound))

    def compute_upper_bound(self, error_count: int) -> float | None:
        if (count := len(self.group_risks)) < MIN_GROUPS:
            return None
        if error_count >= count:
            return 1.0
        return float(_compute_clopper_pearson(np.array(error_count), count))


def select_threshold(scores: Scores, request: Request, previous: float) -> Calibration:
    """Return a threshold that is below ``previous`` only if a bound on every APCER supports it.

    Args:
        scores: Probabilities without NaN. ``subject`` names the independent groups.
        request: The error rate to satisfy.
        previous: The model's current threshold.
    """
    groups = index_groups(merge_unnamed_groups(scores.subject, scores.is_live))
    live = GroupedScores(-scores.get_live_scores(), groups[scores.is_live])
    attacks = {
        attack_type: GroupedScores(scores.score[rows], groups[rows])
        for attack_type, rows in scores.group_rows_by_attack_type().items()
    }
    rate, limit, observed = request

    def compute_apcer_bound(threshold: float) -> float | None:
        bounds = []
        for samples in attacks.values():
            error_count = int((samples.group_risks >= threshold).sum())
            # A bound at a threshold that these samples selected is valid for the error count that
            # was allowed in advance, and not for a lower one.
            allowed = samples.count_allowed_errors(limit) if rate == "apcer" else 0
            if (bound := samples.compute_upper_bound(max(error_count, allowed))) is None:
                return None
            bounds.append(bound)
        return max(bounds, default=None)

    def find_apcer_threshold(observed: bool) -> float:
        score = max(samples.find_critical_risk(limit, observed) for samples in attacks.values())
        return _find_threshold_above(score, scores, previous)

    if rate == "apcer":
        candidate = find_apcer_threshold(observed)
        lowest, max_apcer = find_apcer_threshold(False), limit
    else:
        score = -live.find_critical_risk(limit, observed)
        candidate = max(_find_threshold_below(score), previous if previous <= score else 0)
        lowest, max_apcer = candidate, MAX_LOOSENED_APCER
    is_supported = (compute_apcer_bound(lowest) or math.inf) <= max_apcer
    threshold = max(candidate, min(previous, lowest) if is_supported else previous)

    live_errors = int((-live.group_risks < threshold).sum())
    if rate == "apcer":
        live_errors += 1  # the lowest accepted live sample influences the threshold
    else:
        live_errors = max(live_errors, live.count_allowed_errors(limit))
    requested = attacks if rate == "apcer" else {"live": live}
    bounds = compute_apcer_bound(threshold), live.compute_upper_bound(live_errors)
    group_counts = {name: len(samples.group_risks) for name, samples in requested.items()}
    return Calibration(threshold, threshold > candidate, *bounds, group_counts)


def count_required_groups(limit: float) -> int:
    """Return the fewest groups for which no error bounds a rate within ``limit``."""
    return max(MIN_GROUPS, math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-limit)))


def _compute_clopper_pearson(error_counts: np.ndarray, trial_count: int) -> np.ndarray:
    """Return the one-sided upper bounds, for ``error_counts`` below ``trial_count``."""
    return betaincinv(error_counts + 1, trial_count - error_counts, CONFIDENCE)


def _find_threshold_above(attack_score: float, scores: Scores, previous: float) -> float:
    """Return a threshold above ``attack_score`` that rejects the fewest live samples.

    It rejects every attack below the next live score, with a margin of at least half their gap.
    Within that range it is the nearest to ``previous``.
    """
    if attack_score >= 1:
        raise UserError(f"an attack has the score {attack_score:g}, so no threshold rejects it")
    live_score = scores.score[scores.is_live & (scores.score > attack_score)].min(initial=1.0)
    rejected = scores.score[scores.score < live_score].max()
    midpoint = max(rejected / 2 + live_score / 2, np.nextafter(rejected, 1))
    return float(
        max(midpoint, previous if previous <= live_score else _find_threshold_below(live_score))
    )


def _find_threshold_below(live_score: float) -> float:
    return float(np.clip(expit(logit(live_score) - _ROUNDING_MARGIN), np.finfo(float).tiny, 1))
