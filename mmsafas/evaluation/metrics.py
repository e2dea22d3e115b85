"""Presentation attack detection metrics. A sample is accepted when ``score >= threshold``."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mmsafas.errors import UserError
from mmsafas.formats.scores import POLARITY, Scores

APCER_TARGETS = (0.01, 0.05, 0.1)
BPCER_TARGETS = (0.01,)
FPR_TARGETS = (0.001, 0.01, 0.05)


@dataclass(frozen=True)
class Curve:
    """The error counts at every operating point, from accepting all samples to rejecting all."""

    thresholds: np.ndarray
    false_accepts: np.ndarray
    false_rejects: np.ndarray

    @classmethod
    def from_scores(cls, score: np.ndarray, is_live: np.ndarray) -> Curve:
        """Compute the curve of scores without NaN. Raise ``UserError`` if a class is empty."""
        live = np.sort(score[is_live])
        attack_count = len(score) - len(live)
        if not len(live) or not attack_count:
            counts = f"{len(live)} live samples and {attack_count} attacks"
            raise UserError(f"metrics need both classes, but {counts} have a score")
        ordered = np.sort(score)
        # The number of samples that each threshold rejects. It is just below a run of equal scores.
        rejected = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1], True])
        levels = ordered[rejected[:-1]]
        below, above = levels[:-1], levels[1:]
        midpoints = below / 2 + above / 2
        midpoints = np.where(midpoints > below, midpoints, above)  # adjacent floats have none
        thresholds = np.concatenate([levels[:1], midpoints, np.nextafter(levels[-1:], np.inf)])
        first_to_reject = np.searchsorted(levels, live, "right")
        false_rejects = np.bincount(first_to_reject, minlength=len(thresholds)).cumsum()
        return cls(thresholds, attack_count - (rejected - false_rejects), false_rejects)

    @cached_property
    def far(self) -> np.ndarray:
        return self.false_accepts / self.false_accepts[0]

    @cached_property
    def frr(self) -> np.ndarray:
        return self.false_rejects / self.false_rejects[-1]

    def compute_auc(self) -> float:
        """Return the probability that a live sample outscores an attack. A tie counts as half."""
        return float(np.trapezoid(1 - self.frr[::-1], self.far[::-1]))

    def find_equal_error(self) -> tuple[float, float]:
        """Return the EER and its threshold. Of equally close points, use that with fewer errors."""
        # Cross-multiplied counts, so that ties are exact.
        far = self.false_accepts * self.false_rejects[-1]
        frr = self.false_rejects * self.false_accepts[0]
        gap = np.abs(far - frr)
        closest = np.flatnonzero(gap == gap.min())
        point = closest[np.argmin((far + frr)[closest])]
        return float(self.far[point] + self.frr[point]) / 2, float(self.thresholds[point])

    def compute_tpr_at_fpr(self, max_fpr: float) -> float:
        return float(1 - self.frr[np.argmax(self.far <= max_fpr)])

    def compute_paper_metrics(self) -> dict[str, float]:
        """Return HTER and TPR95 as the SA-FAS authors define them.

        The HTER's threshold is selected on the same scores. TPR95 is taken at the first point whose
        FPR is nearest to 5%, even if it exceeds 5%.
        """
        live_count = self.false_rejects[-1]
        fpr, tpr = self.far[::-1], ((live_count - self.false_rejects) / live_count)[::-1]
        point = np.argmin(np.abs(tpr + fpr - 1))
        hter = float(fpr[point] + 1 - tpr[point]) / 2
        return {"paper_hter": hter, "paper_tpr95": float(tpr[np.argmin(np.abs(fpr - 0.05))])}

    def compute_bpcer_at_apcer(self, attacks: dict[str, np.ndarray], max_apcer: float) -> float:
        """Return the lowest BPCER at which no type of ``attacks`` exceeds ``max_apcer``."""
        highest_rejected = -np.inf
        for scores in attacks.values():
            if (allowed := int(max_apcer * len(scores) + 1e-9)) < len(scores):
                highest_rejected = max(highest_rejected, -np.partition(-scores, allowed)[allowed])
        return float(self.frr[np.searchsorted(self.thresholds, highest_rejected, "right")])

    def compute_apcer_at_bpcer(self, attacks: dict[str, np.ndarray], max_bpcer: float) -> float:
        """Return the worst type's APCER at the highest threshold within ``max_bpcer``."""
        threshold = self.thresholds[np.searchsorted(self.frr, max_bpcer, "right") - 1]
        return max(float((scores >= threshold).mean()) for scores in attacks.values())


def compute_error_rates(
    live: np.ndarray, attacks: dict[str, np.ndarray], threshold: float
) -> dict[str, Any]:
    """Compute the metrics that depend on ``threshold``, from the scores of each class.

    ``apcer`` is that of the worst attack type. A rate is None if its class has no sample.
    """
    accepted = {name: int((scores >= threshold).sum()) for name, scores in attacks.items()}
    by_type = {name: accepted[name] / len(scores) for name, scores in attacks.items()}
    false_accepts, false_rejects = sum(accepted.values()), int((live < threshold).sum())
    far = false_accepts / sum(map(len, attacks.values())) if attacks else None
    bpcer = false_rejects / len(live) if len(live) else None
    apcer = max(by_type.values(), default=None)
    return {
        "threshold": threshold,
        "hter": None if far is None or bpcer is None else (far + bpcer) / 2,
        "far": far,
        "apcer": apcer,
        "bpcer": bpcer,
        "acer": None if apcer is None or bpcer is None else (apcer + bpcer) / 2,
        "apcer_by_type": by_type,
        "false_accepts": false_accepts,
        "false_rejects": false_rejects,
    }


def evaluate_scores(
    scores: Scores, threshold: float | None = None, allow_one_class: bool = False
) -> dict[str, Any]:
    """Compute every metric of ``scores``, with rates as fractions.

    Args:
        scores: NaN marks a failure to acquire, which only ``bpcer_with_failures`` and the failure
            counts include.
        threshold: Defaults to the equal-error threshold of ``scores``, which is optimistically
            biased.
        allow_one_class: If ``threshold`` is set, return None for the metrics of a missing class.

    Raises:
        UserError: If a class has no score, unless ``allow_one_class`` applies.
    """
    failed = np.isnan(scores.score)
    live, attacks = scores.get_live_scores(), scores.group_attacks_by_type()
    if allow_one_class and threshold is not None and not (len(live) and attacks):
        result: dict[str, Any] = dict.fromkeys(("auc", "eer", "paper_hter", "paper_tpr95"))
        result |= {"bpcer_at_apcer": {}, "apcer_at_bpcer": {}, "tpr_at_fpr": {}}
    else:
        curve = Curve.from_scores(scores.score[~failed], scores.is_live[~failed])
        eer, eer_threshold = curve.find_equal_error()
        threshold = eer_threshold if threshold is None else threshold
        result = {"auc": curve.compute_auc(), "eer": eer, **curve.compute_paper_metrics()}
        bpcers = {str(x): curve.compute_bpcer_at_apcer(attacks, x) for x in APCER_TARGETS}
        apcers = {str(x): curve.compute_apcer_at_bpcer(attacks, x) for x in BPCER_TARGETS}
        tprs = {str(x): curve.compute_tpr_at_fpr(x) for x in FPR_TARGETS}
        result |= {"bpcer_at_apcer": bpcers, "apcer_at_bpcer": apcers, "tpr_at_fpr": tprs}
    result |= compute_error_rates(live, attacks, threshold) | {
        "num_live": len(live),
        "num_attacks": sum(map(len, attacks.values())),
        "failed_live": int((failed & scores.is_live).sum()),
        "failed_attacks": int((failed & ~scores.is_live).sum()),
        "failed_by_type": scores.count_failures_by_attack_type(),
        "failure_to_acquire": float(failed.mean()),
        "polarity": POLARITY,
    }
    bpcer = compute_bpcer_with_failures(result) if scores.is_live.any() else None
    return result | {"bpcer_with_failures": bpcer}


def compute_bpcer_with_failures(result: Mapping[str, Any]) -> float:
    """Compute the BPCER of ``result``, counting each live failure to acquire as a rejection."""
    failed = result["failed_live"]
    return (result["false_rejects"] + failed) / (result["num_live"] + failed)


def rank_errors(scores: Scores, threshold: float) -> list[int]:
    """Return the indices of misclassified rows, by descending distance from ``threshold``."""
    margins = scores.score - threshold
    errors = np.flatnonzero(np.where(scores.is_live, margins < 0, margins >= 0))
    return errors[np.argsort(-np.abs(margins[errors]), kind="stable")].tolist()
