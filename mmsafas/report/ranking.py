"""Ranks methods by their source-validated HTER, and tests whether the first one is ahead."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from math import hypot, lcm
from statistics import fmean, variance
from typing import NamedTuple

from scipy.special import stdtrit

from mmsafas.errors import UserError
from mmsafas.evaluation.comparison import ScoredRun, compute_paired_difference, needs_domain_units
from mmsafas.evaluation.intervals import TAIL_PROBABILITY
from mmsafas.sweep.runs import Run, group_runs_by

RANKING_RULE = "source-val"
#: A method's runs, as seed -> a run for each protocol.
type RunsBySeed = dict[int, list[Run]]


class Gap(NamedTuple):
    """A method's mean HTER minus the first method's, with its 95% interval if there is one."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass
class Ranking:
    """The comparison of one group's methods.

    Attributes:
        order: The ranked methods, lowest mean HTER first.
        gaps: For each of them but the first.
        unranked: Each other method, with the reason.
        winner: The first method, if it is ahead of every other by more than chance.
        notes: Sentences on how the intervals were computed, or why one was not.
    """

    order: list[str] = field(default_factory=list)
    gaps: dict[str, Gap] = field(default_factory=dict)
    unranked: dict[str, str] = field(default_factory=dict)
    winner: str | None = None
    notes: list[str] = field(default_factory=list)


def rank_methods(runs: Sequence[Run]) -> Ranking:
    """Rank ``runs``, which must all have used the same data."""
    protocols = list(dict.fromkeys(run.protocol for run in runs))
    ranking, means, methods = Ranking(), {}, dict[str, RunsBySeed]()
    for method, method_runs in group_runs_by(runs, lambda run: run.method).items():
        method_runs.sort(key=lambda run: (run.seed, protocols.index(run.protocol)))
        methods[method] = seeds = group_runs_by(method_runs, lambda run: run.seed)
        finished = [run for run in method_runs if run.metrics]
        if any(RANKING_RULE not in run.metrics["rules"] for run in finished):
            ranking.unranked[method] = "no data held out of the sources"
            ranking.notes.append(
                "A run with holdout=0 has no data to select its checkpoint and threshold on, so "
                "only the tables that select on the target show it. Set holdout above 0 to rank it."
            )
        elif len(finished) < len(protocols) * len(seeds):
            ranking.unranked[method] = "runs are missing"
        else:
            means[method] = fmean(_list_seed_hters(seeds))
    ranking.order = sorted(means, key=means.__getitem__)
    for method in ranking.order[1:]:
        first = ranking.order[0]
        value = means[method] - means[first]
        try:
            margin, notes = _compute_margin(methods[method], methods[first])
            ranking.gaps[method] = Gap(value, max(value - margin, -1), min(value + margin, 1))
        except UserError as error:
            ranking.gaps[method], notes = Gap(value), [f"There is no interval, because {error}."]
        ranking.notes += notes
    significant_count = sum((gap.low or 0) > 0 for gap in ranking.gaps.values())
    if 0 < significant_count == len(methods) - 1:
        ranking.winner = ranking.order[0]
    return ranking


def _list_seed_hters(seeds: RunsBySeed) -> list[float]:
    return [
        fmean(run.metrics["rules"][RANKING_RULE]["hter"] for run in runs) for runs in seeds.values()
    ]


def _compute_margin(a: RunsBySeed, b: RunsBySeed) -> tuple[float, list[str]]:
    """Return the half-width of the 95% interval of the mean HTER of ``a`` minus ``b``, and notes.

    With equal seeds, samples and seeds are both paired. Otherwise the samples are paired between
    the two methods' means over seeds, and the variation of the seeds is added as independent.
    """
    pair_count = lcm(len(a), len(b))  # every seed of a method occurs equally often
    seed_pairs = islice(zip(cycle(a.values()), cycle(b.values())), pair_count)
    pairs = [list(zip(*seed_pair, strict=True)) for seed_pair in seed_pairs]
    if a.keys() == b.keys():
        tests, seed_margin, notes = list(zip(*pairs, strict=True)), 0.0, []
    else:
        tests = [(pair,) for seed_pair in pairs for pair in seed_pair]
        seed_margin = _compute_welch_margin(_list_seed_hters(a), _list_seed_hters(b))
        notes = ["Where two methods have different seeds, their seeds count as unpaired."]
    scored_tests = [[(_to_scored_run(x), _to_scored_run(y)) for x, y in test] for test in tests]
    domains = [test[0][0].metrics["target"] for test in tests]
    value, low, high = compute_paired_difference(scored_tests, "hter", domains)
    if len(a) == len(b) == 1:
        notes.append("With one seed, an interval leaves out how much training itself varies.")
    if needs_domain_units(scored_tests, domains):
        notes.append("Some domains have too few subjects, so each domain is one observation.")
    return hypot(max(value - low, high - value), seed_margin), notes


def _compute_welch_margin(a: list[float], b: list[float]) -> float:
    """Return half of Welch's 95% interval. A single value takes the other sample's variance."""
    samples = [sample for sample in (a, b) if len(sample) > 1]
    single_count = 2 - len(samples)
    terms = [(variance(s) * (single_count + 1 / len(s)), len(s) - 1) for s in samples]
    if not (total := sum(term for term, _ in terms)):
        return 0.0
    degrees_of_freedom = total**2 / sum(term**2 / count for term, count in terms)
    return float(stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY) * total**0.5)


def _to_scored_run(run: Run) -> ScoredRun:
    if run.scores is None:
        raise UserError(f"a score file of {run.method} is missing or corrupt")
    return ScoredRun(run.scores, run.metrics["threshold"])
