"""Expands a grid of settings, and selects among its runs without using the target.

The selection is DomainBed's "training-domain validation": for each method, protocol and seed, the
setting and epoch with the best result on data held out of the sources.
"""

from collections.abc import Mapping, Sequence
from copy import replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

from mmsafas.config.resolution import ResolvedConfig
from mmsafas.errors import UserError
from mmsafas.evaluation.selection import rank_source_validation
from mmsafas.sweep.runs import Run, group_runs_by

type Grid = Mapping[str, Sequence[Any]]

MAX_SETTINGS = 1000
#: Runs that differ in one of these keys are evaluated on different clips.
_EVALUATION_KEYS = ("holdout", "source_splits", "target_splits")


class SelectedRun(NamedTuple):
    """The best run of a grid.

    Attributes:
        run: It has no metrics until every setting has finished.
        tie_count: The number of other settings with an equal result.
    """

    run: Run
    tie_count: int = 0


def expand_grid(grid: Grid) -> dict[str, dict[str, Any]]:
    """Return each combination of values by its name. An empty ``grid`` has one, named ``""``."""
    for key, values in grid.items():
        if key in _EVALUATION_KEYS:
            raise UserError(f"a grid cannot vary {key}: its runs would be evaluated on other clips")
        if isinstance(values, str) or not isinstance(values, Sequence):
            raise UserError(f"the grid's {key} must be a list of values, got {values!r}")
    if not 0 < (count := prod(map(len, grid.values()))) <= MAX_SETTINGS:
        raise UserError(f"a grid must have 1 to {MAX_SETTINGS} settings, got {count}")
    points = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return {" ".join(f"{key}={value}" for key, value in point.items()): point for point in points}


def check_validation_data(method: str, resolved: ResolvedConfig) -> None:
    """Raise ``UserError`` if ``resolved`` has no validation data with which to select a setting."""
    # Another loop, such as LeaveSourcesOutLoop, provides its validation data itself.
    needs_clips = str((resolved.cfg.get("val_cfg") or {}).get("type")).endswith("FASValLoop")
    has_clips = resolved.settings.holdout or resolved.require_protocol().dev_domains
    if needs_clips and not has_clips:
        raise UserError(
            f"{method} has holdout=0, so only the target could select from a grid; set holdout > 0"
        )


def select_runs(runs: Sequence[Run]) -> list[SelectedRun]:
    """Select one run for each method, protocol and seed. In a tie, the first setting wins."""
    candidates = group_runs_by(runs, lambda run: (run.method, run.protocol, run.seed))
    return list(map(_select_best_run, candidates.values()))


def _select_best_run(runs: list[Run]) -> SelectedRun:
    if len(runs) == 1:
        return SelectedRun(runs[0])
    results = [run.metrics["val"] for run in runs if run.metrics.get("val")]
    if len(results) < len(runs):
        return SelectedRun(replace(runs[0], metrics={}, setting=""))
    ranks = [rank_source_validation(0, result["eer"], result["auc"]) for result in results]
    return SelectedRun(runs[ranks.index(max(ranks))], ranks.count(max(ranks)) - 1)
