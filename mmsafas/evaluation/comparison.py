"""Paired comparison of two methods on the same samples, with an interval over subjects and seeds.

HTER and AUC are sums of per-sample contributions (for AUC, DeLong's placement values). Their
difference therefore has a closed-form variance, in which each subject is one unit.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from mmsafas.errors import UserError
from mmsafas.evaluation.intervals import TAIL_PROBABILITY
from mmsafas.formats.scores import Scores
from mmsafas.protocols.grouping import find_group_classes, index_groups, merge_unnamed_groups

#: Fewer subjects or recordings in a class do not estimate the variance between them.
MIN_COMPARED_GROUPS = 3

type RunPair = tuple[ScoredRun, ScoredRun]
#: For each test set, one pair of runs for each seed.
type Tests = Sequence[Sequence[RunPair]]


class ScoredRun(NamedTuple):
    """A method's scores on one test set, and its threshold."""

    scores: Scores
    threshold: float


class Difference(NamedTuple):
    """A metric of method A minus that of method B, with the bounds of its 95% interval."""

    value: float
    low: float
    high: float


def compare_scores(a: Scores, b: Scores, threshold_a: float, threshold_b: float) -> dict[str, Any]:
    """Return the ``difference`` in ``hter`` and ``auc``, its ``interval`` and which is ``better``.

    The last two are None if a class has fewer than ``MIN_COMPARED_GROUPS`` independent groups.
    """
    result = {}
    pair = ScoredRun(a, threshold_a), ScoredRun(b, threshold_b)
    for metric, higher_is_better in (("hter", False), ("auc", True)):
        interval = better = None
        if _has_few_groups(*pair):
            value = _compare_samples(*pair, metric)[0]
        else:
            value, *interval = compute_paired_difference([[pair]], metric)
            if not interval[0] <= 0 <= interval[1]:
                better = "a" if (value > 0) == higher_is_better else "b"
        result[metric] = {"difference": value, "interval": interval, "better": better}
    return result


def compute_paired_difference(tests: Tests, metric: str, domains: Sequence[str] = ()) -> Difference:
    """Compute the mean difference in ``metric`` over test sets and seeds.

    Subjects and seeds both add variance. The noise of one subject under one seed appears in both
    estimates, so it is subtracted from that of the seeds.

    Args:
        tests: For each test set, one pair of runs for each seed.
        metric: ``"hter"`` or ``"auc"``.
        domains: The domain of each test set. Test sets of one domain, such as folds, have the same
            subjects. By default all domains differ.

    Raises:
        UserError: If the runs have different samples, or too few independent groups.
    """
    domains = domains or list(map(str, range(len(tests))))
    values, terms, subjects = zip(*(_compare_seeds(pairs, metric) for pairs in tests), strict=True)
    seed_means, seed_count = np.mean(values, axis=0), len(tests[0])
    if needs_domain_units(tests, domains):
        tables = [_sum_columns([np.array(domains)], [(np.array(values) - seed_means).T])]
    elif any(_has_few_groups(*pairs[0]) for pairs in tests):
        requirement = f"{MIN_COMPARED_GROUPS} named subjects or recordings in each class"
        raise UserError(f"a comparison needs {requirement}")
    else:
        groups = (np.flatnonzero(np.array(domains) == name) for name in dict.fromkeys(domains))
        tables = [_sum_columns([subjects[i] for i in g], [terms[i] for i in g]) for g in groups]
    components, noise = [], 0.0  # a component is a variance and its degrees of freedom
    for table in tables:  # (seeds, units)
        unit_count = table.shape[1]
        correction = unit_count / (unit_count - 1) / len(tests) ** 2
        components.append((correction * np.square(table.mean(0)).sum(), unit_count - 1))
        if seed_count > 1:
            noise += correction * table.var(0, ddof=1).sum() / seed_count
    if seed_count > 1:
        components.append((max(0.0, seed_means.var(ddof=1) / seed_count - noise), seed_count - 1))
    value, variance = float(seed_means.mean()), sum(part for part, _ in components)
    if variance < 1e-24:
        return Difference(value, value, value)
    dof = variance**2 / sum(part**2 / count for part, count in components)  # Welch-Satterthwaite
    margin = float(stdtrit(dof, 1 - TAIL_PROBABILITY) * variance**0.5)
    return Difference(value, max(value - margin, -1), min(value + margin, 1))


def needs_domain_units(tests: Tests, domains: Sequence[str]) -> bool:
    """Return whether the variance must be estimated between domains, for lack of subjects."""
    return len(set(domains)) > 1 and any(_has_few_groups(*pairs[0]) for pairs in tests)


def _has_few_groups(a: ScoredRun, b: ScoredRun) -> bool:
    scores = _align_samples(a.scores, b.scores)[0]
    groups = index_groups(merge_unnamed_groups(scores.subject, scores.is_live))
    classes = find_group_classes(groups, scores.is_live, ~scores.is_live)
    return min(map(np.sum, classes)) < MIN_COMPARED_GROUPS


def _sum_columns(names: list[np.ndarray], tables: list[np.ndarray]) -> np.ndarray:
    """Concatenate the columns of ``tables``, and sum those that have equal ``names``."""
    groups = index_groups(np.hstack(names))
    return np.array([np.bincount(groups, row) for row in np.hstack(tables)])


def _compare_seeds(pairs: Sequence[RunPair], metric: str) -> tuple[np.ndarray, ...]:
    """Stack the results of ``_compare_samples`` over seeds. The subjects are returned once."""
    values, terms, subjects = zip(*(_compare_samples(*pair, metric) for pair in pairs), strict=True)
    if not all(np.array_equal(names, subjects[0]) for names in subjects):
        raise UserError(f"the {len(pairs)} seeds were not all tested on the same subjects")
    return np.array(values), np.array(terms), subjects[0]


def _compare_samples(
    a: ScoredRun, b: ScoredRun, metric: str
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the difference in ``metric``, each sample's centered term of it, and its subject."""
    first, second = _align_samples(a.scores, b.scores)
    is_live = first.is_live
    if min(counts := (int(is_live.sum()), int((~is_live).sum()))) < 2:
        raise UserError(f"a comparison needs at least two live samples and two attacks: {counts}")
    gap = _score_samples(first, a.threshold, metric) - _score_samples(second, b.threshold, metric)
    means = gap[is_live].mean(), gap[~is_live].mean()
    terms = (gap - np.where(is_live, *means)) / np.where(is_live, *counts)
    # HTER averages the two classes, whereas the placement values of each average to the AUC.
    weight = 0.5 if metric == "hter" else 1.0
    return float(np.mean(means)), weight * terms, merge_unnamed_groups(first.subject, is_live)


def _score_samples(scores: Scores, threshold: float, metric: str) -> np.ndarray:
    """Return each sample's error indicator for HTER, or its placement value for AUC."""
    score, is_live = np.nan_to_num(scores.score, nan=-np.inf), scores.is_live
    if metric == "hter":
        return ((score >= threshold) != is_live).astype(float)
    live_below, attacks_below = (
        (others.searchsorted(score) + others.searchsorted(score, "right")) / (2 * len(others))
        for others in (np.sort(score[is_live]), np.sort(score[~is_live]))
    )
    return np.where(is_live, attacks_below, 1 - live_below)


def _align_samples(a: Scores, b: Scores) -> tuple[Scores, Scores]:
    """Sort both by key, and drop the failures to acquire that they share. Others are rejections."""
    if len(a) != len(b):
        raise UserError(f"a comparison needs the same samples, got {len(a)} and {len(b)}")
    if (a.key != "").any() and (b.key != "").any():
        a, b = (scores[np.argsort(scores.key, kind="stable")] for scores in (a, b))
        if (mismatches := np.flatnonzero(a.key != b.key)).size:
            key = min(a.key[mismatches[0]], b.key[mismatches[0]])
            raise UserError(f"a comparison needs the same samples, but only one has {key!r}")
    if count := (a.is_live != b.is_live).sum():
        raise UserError(f"a comparison needs the same samples, but {count} of their labels differ")
    has_score = ~(np.isnan(a.score) & np.isnan(b.score))
    return a[has_score], b[has_score]
