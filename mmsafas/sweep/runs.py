"""Reads runs from the files in their work directories."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mmsafas.errors import UserError
from mmsafas.evaluation.selection import get_score_path
from mmsafas.formats import work_directory
from mmsafas.formats.score_files import read_scores
from mmsafas.formats.scores import Scores

PLAN = "benchmark.json"
#: What a report reads from the metrics of a run that has a target.
_METRIC_TYPES: dict[str, Any] = {
    **dict.fromkeys(("config", "protocol", "target", "data_root"), str),
    **dict.fromkeys(("seed", "epoch", "simulated", "num_live", "num_attacks"), int),
    **dict.fromkeys(("false_accepts", "false_rejects", "failed_live", "failed_attacks"), int),
    **dict.fromkeys(("threshold", "auc", "hter", "apcer", "bpcer", "acer"), int | float),
    **dict.fromkeys(("rules", "apcer_by_type"), dict),
    **dict.fromkeys(("sources", "history"), list),
}


@dataclass(frozen=True)
class Run:
    """One training run.

    Attributes:
        method: The config's name. It is empty for an unplanned run with a corrupt result.
        metrics: The content of ``metrics.json``; empty if the run has no result.
        setting: The name of its grid point.
        domain: The target to which ``split_by_target`` has restricted it.
        error: Why a finished run has no ``metrics``.
    """

    method: str
    protocol: str
    seed: int
    work_dir: Path
    metrics: dict[str, Any] = field(repr=False)
    suite: str = ""
    targets: Sequence[str] = ()
    setting: str = ""
    domain: str | None = None
    error: str = ""

    @property
    def score_file(self) -> Path:
        return get_score_path(self.work_dir, self.metrics["epoch"], "target")

    @cached_property
    def scores(self) -> Scores | None:
        """The target's scores at the selected epoch; None if the file is missing or corrupt."""
        with suppress(UserError, OSError):
            scores = read_scores(self.score_file)
            scores = scores.select_domain(self.domain) if self.domain else scores
            counts = (
                len(scores.get_live_scores()),
                sum(map(len, scores.group_attacks_by_type().values())),
            )
            if counts == (self.metrics["num_live"], self.metrics["num_attacks"]):
                return scores
        return None

    def split_by_target(self) -> list[Run]:
        """Return a run for each target, as if that had been the only one."""
        if len(self.targets) < 2:
            return [self]
        return [
            replace(
                self,
                protocol=f"{self.protocol}: {name}",
                metrics=self.metrics
                and self.metrics | self.metrics["by_target"][name] | {"target": name},
                targets=[name],
                domain=name,
            )
            for name in self.targets
        ]


def group_runs_by[Key](runs: Iterable[Run], get_key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    """Return the runs of each key, in the order of ``runs``."""
    groups: dict[Key, list[Run]] = {}
    for run in runs:
        groups.setdefault(get_key(run), []).append(run)
    return groups


def read_runs(directory: Path) -> list[Run]:
    """Return the runs that a benchmark planned or, without a plan, all finished ones."""
    if (directory / PLAN).exists():
        runs = [
            read_planned_run(method, directory / path, entry)
            for method, planned in read_plan(directory).items()
            for path, entry in planned["runs"].items()
        ]
    else:
        runs = _find_finished_runs(directory)
    if not any(run.metrics for run in runs):
        reason = next((f"; {run.error}" for run in runs if run.error), "")
        raise UserError(f"{directory} has no finished run with a target{reason}")
    return runs


def read_plan(directory: Path) -> dict[str, Any]:
    """Return the content of ``benchmark.json``, which is empty if the file does not exist."""
    path = directory / PLAN
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError:
        raise UserError(f"{path} is corrupt; delete it, and run the benchmark again") from None


def read_planned_run(method: str, work_dir: Path, entry: dict[str, Any]) -> Run:
    """Read the run that ``entry`` of ``benchmark.json`` describes."""
    metrics, error = read_metrics(work_dir)
    if metrics and not metrics.get("rules"):
        metrics, error = {}, f"{work_dir / work_directory.METRICS_FILE} has no result on a target"
    return Run(method, work_dir=work_dir, metrics=metrics, error=error, **entry)


def read_metrics(work_dir: Path) -> tuple[dict[str, Any], str]:
    """Return the content of ``metrics.json`` and an error message, of which at most one is set."""
    path = work_dir / work_directory.METRICS_FILE
    if not path.exists():
        return {}, ""
    with suppress(OSError, ValueError):
        metrics = json.loads(path.read_bytes())
        if isinstance(metrics, dict) and metrics and _has_valid_types(metrics):
            return metrics, ""
    return {}, f"{path} is corrupt"


def _has_valid_types(metrics: dict[str, Any]) -> bool:
    """Only the metrics of a training run with a target have ``rules``."""
    return not metrics.get("rules") or all(
        isinstance(metrics.get(key), expected) for key, expected in _METRIC_TYPES.items()
    )


def _find_finished_runs(directory: Path) -> list[Run]:
    """If runs with one config name have different hashes, each hash is a separate method."""
    work_dirs = [path.parent for path in sorted(directory.rglob(work_directory.METRICS_FILE))]
    results = {path: read_metrics(path) for path in work_dirs}
    finished = {path: metrics for path, (metrics, _) in results.items() if metrics.get("rules")}
    # A format 1 run has no hash, so it is never averaged with another run.
    variants = {
        path: f"{metrics.get('recipe') or f'in {path}'}{', simulated' * metrics['simulated']}"
        for path, metrics in finished.items()
    }
    pairs = {(finished[path]["config"], variant) for path, variant in variants.items()}
    variant_counts = Counter(config for config, _ in pairs)
    runs: dict[tuple[Any, ...], Run] = {}
    for path, metrics in finished.items():
        config = metrics["config"]
        method = config if variant_counts[config] == 1 else f"{config} ({variants[path]})"
        suite, targets = metrics.get("suite", ""), list(metrics.get("by_target", ()))
        run = Run(method, metrics["protocol"], metrics["seed"], path, metrics, suite, targets)
        key = method, suite, run.protocol, run.seed, json.dumps(metrics.get("data"), sort_keys=True)
        if (first := runs.setdefault(key, run)) is not run:
            raise UserError(
                f"{first.work_dir} and {path} are both {method}, {run.protocol}, seed {run.seed}; "
                "report on a directory with one of them"
            )
    corrupt = [Run("", "", 0, path, {}, error=text) for path, (_, text) in results.items() if text]
    return [*runs.values(), *corrupt]
