"""Divides runs into the groups that may share a table: one suite, on the same data."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mmsafas.config.protocols import OCIM, PROTOCOLS
from mmsafas.sweep.runs import Run, group_runs_by


class RunGroup(NamedTuple):
    """Runs that may share a table.

    Attributes:
        name: The suite's name, with an index if ``has_other_data``.
        has_other_data: Other runs of the suite used different data.
    """

    name: str
    runs: list[Run]
    has_other_data: bool


def group_runs(runs: Sequence[Run]) -> list[RunGroup]:
    """Group ``runs`` by suite and data. The runs that have no protocol file form one suite."""
    is_ocim = all(run.protocol in PROTOCOLS for run in runs if not run.suite)
    default_suite, groups = OCIM if is_ocim else "domains", []
    for suite, suite_runs in group_runs_by(runs, lambda run: run.suite or default_suite).items():
        # Each method is split first, so that its runs on one data root stay together.
        methods = group_runs_by(suite_runs, lambda run: run.method).values()
        parts = _merge_compatible(p for m in methods for p in _merge_compatible([r] for r in m))
        for index, part in enumerate(parts, 1):
            name = f"{suite}, data {index}" if len(parts) > 1 else suite
            groups.append(RunGroup(name, part, len(parts) > 1))
    return groups


def _merge_compatible(parts: Iterable[list[Run]]) -> list[list[Run]]:
    """Add each part to the first one whose digests agree wherever both have one."""
    merged: list[tuple[dict[str, str], list[Run]]] = []
    for part in parts:
        digests = {key: value for run in part for key, value in _get_data_digests(run).items()}
        for known_digests, runs in merged:
            if all(known_digests.get(key, value) == value for key, value in digests.items()):
                known_digests |= digests
                runs += part
                break
        else:
            merged.append((digests, list(part)))
    return [runs for _, runs in merged]


def _get_data_digests(run: Run) -> dict[str, str]:
    """Return the digests of the data of ``run``, or its path if mmsafas 0.1 stored no digest."""
    if not (data := run.metrics.get("data")):
        return {"path": run.metrics["data_root"]} if run.metrics else {}
    domains = {f"domain {name}": digest for name, digest in data["domains"].items()}
    return {"path": "", f"protocol {run.protocol}": data["protocol"], **domains}
