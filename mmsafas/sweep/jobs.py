"""Plans the jobs of a sweep. A job's directory is named for a hash of its settings and inputs."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from typing import Any

from filelock import FileLock
from mmengine.config import Config

from mmsafas.config.loading import load_config
from mmsafas.config.protocols import (
    Protocol,
    check_domains,
    find_protocols,
    list_leave_one_out_protocols,
)
from mmsafas.config.resolution import resolve_config
from mmsafas.config.shipped import find_config
from mmsafas.errors import UserError
from mmsafas.formats.manifest import compute_data_fingerprint
from mmsafas.protocols.parts import select_parts
from mmsafas.sweep.grid import Grid, check_validation_data, expand_grid
from mmsafas.sweep.runs import PLAN, read_metrics, read_plan
from mmsafas.utils import atomic

_RESERVED_KEYS = {"data_root", "protocol", "sources", "target", "work_dir", "randomness.seed"}


@dataclass(frozen=True)
class Job:
    """One training run of a sweep.

    Attributes:
        version: The hashes of all of the method's grid points.
        setting: The name of its grid point; empty without a grid.
        base_cfg: Its config, without the protocol, the seed and ``work_dir``.
        inputs: The fingerprint of its code, files and data.
    """

    method: str
    version: str
    protocol: Protocol
    seed: int
    setting: str
    work_dir: Path
    base_cfg: Config
    amp: bool
    inputs: dict[str, dict[str, str]]

    @property
    def title(self) -> str:
        return f"{self.method} {self.protocol.name} seed {self.seed} {self.setting}".rstrip()

    @property
    def cfg(self) -> Config:
        return _apply_protocol(self.base_cfg, self.protocol, work_dir=self.work_dir, seed=self.seed)

    @property
    def is_finished(self) -> bool:
        return bool(read_metrics(self.work_dir)[0])

    @property
    def log_path(self) -> Path:
        return self.work_dir / "output.log"

    @property
    def plan_entry(self) -> dict[str, Any]:
        return {
            "protocol": self.protocol.name,
            "seed": self.seed,
            "suite": self.protocol.suite,
            "targets": self.protocol.targets,
            "setting": self.setting,
        }


def plan_jobs(
    configs: Sequence[str | Path],
    data_root: Path,
    work_dir: Path,
    seeds: Sequence[int] = (0, 1, 2),
    targets: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    amp: bool = False,
    protocols: Sequence[str] = (),
    grid: Grid | None = None,
) -> list[Job]:
    """Return a job for each config, protocol, grid point and seed, grouped by seed.

    The arguments are those of ``run_benchmark``. Nothing is written to ``work_dir``.
    """
    from mmsafas.sweep.grid_scope import select_methods
    from mmsafas.sweep.inputs import add_custom_imports, describe_inputs, hash_job

    options, grid = options or {}, grid or {}
    if reserved_keys := _RESERVED_KEYS & {*options, *grid}:
        raise UserError(
            f"a benchmark sets {min(reserved_keys)} itself; see --seeds, --protocols and --targets"
        )
    if duplicate_keys := options.keys() & grid.keys():
        raise UserError(f"{min(duplicate_keys)} is in both --grid and --cfg-options")
    paths = {path.stem: path for path in map(find_config, configs)}
    if len(paths) < len(configs):
        raise UserError(f"configs must have distinct file names, got {[*map(str, configs)]}")
    if not paths or not len(seeds) or min(seeds) < 0:
        raise UserError(f"a benchmark needs configs and seeds >= 0, got {[*paths]} and {[*seeds]}")
    protocol_list = _select_protocols(protocols, data_root.absolute(), targets)
    data_digest = compute_data_fingerprint(data_root.absolute())
    bases = {method: load_config(path, options=options) for method, path in paths.items()}
    methods_by_key = {key: select_methods(key, bases) for key in grid}
    jobs: dict[int, list[Job]] = {int(seed): [] for seed in seeds}
    for method, base in bases.items():
        points = expand_grid({key: grid[key] for key in grid if method in methods_by_key[key]})
        for protocol in protocol_list if len(points) > 1 else ():
            check_validation_data(method, resolve_config(_apply_protocol(base, protocol)))
        variants = []
        for setting, point in points.items():
            add_custom_imports(cfg := load_config(base, options=point))
            inputs = describe_inputs(cfg, data_digest)
            variants.append((setting, cfg, inputs, hash_job(cfg, amp, inputs)))
        version = "+".join(sorted(digest for *_, digest in variants))
        for seed, protocol, (setting, cfg, inputs, digest) in product(
            jobs, protocol_list, variants
        ):
            path = work_dir.absolute() / f"{method}-{digest}/{protocol.directory_name}/seed{seed}"
            jobs[seed].append(Job(method, version, protocol, seed, setting, path, cfg, amp, inputs))
    return list(chain(*jobs.values()))


def _apply_protocol(cfg: Config, protocol: Protocol, **settings: Any) -> Config:
    return load_config(cfg, data_root=protocol.root, **protocol.to_settings(), **settings)


def _select_protocols(names: Sequence[str], root: Path, targets: Sequence[str]) -> list[Protocol]:
    """Validate all protocols now, so that the last cannot fail after days of the others."""
    protocols = [protocol for name in names for protocol in find_protocols(name, root)]
    protocols = protocols or list_leave_one_out_protocols(root)
    if unknown := set(targets).difference(*(protocol.targets for protocol in protocols)):
        raise UserError(f"no protocol tests a domain {min(unknown)!r} of {root}")
    by_name: dict[tuple[str, str], Protocol] = {}
    for protocol in protocols:
        if targets and set(targets).isdisjoint(protocol.targets):
            continue
        suite, name = protocol.suite, protocol.name
        if by_name.setdefault((suite, name), protocol) != protocol:
            raise UserError(f"two files {suite}.toml each have a protocol {name!r}")
        check_domains(protocol)
        if protocol.definition:
            select_parts(root, protocol.definition)
    return list(by_name.values())


def record_plan(work_dir: Path, jobs: Sequence[Job]) -> None:
    """Add ``jobs`` to ``benchmark.json``, so that a report can list the missing runs.

    A new version of a method or of a protocol replaces the previous one, whose runs stay on disk.
    """
    work_dir.mkdir(parents=True, exist_ok=True)
    names = {(job.protocol.suite, job.protocol.name): job.protocol.directory_name for job in jobs}

    def is_current(path: str, entry: dict[str, Any]) -> bool:
        current_name = names.get((entry.get("suite", ""), entry["protocol"]))
        return current_name in (None, Path(path).parent.name)

    with FileLock(work_dir / ".lock"):
        plan = read_plan(work_dir)
        for planned in plan.values():
            planned["runs"] = dict(item for item in planned["runs"].items() if is_current(*item))
        for job in jobs:
            if (previous := plan.get(job.method, {})).get("version") != job.version:
                _print_changed_inputs(job, previous.get("inputs"))
                plan[job.method] = {"version": job.version, "inputs": job.inputs, "runs": {}}
            path = job.work_dir.relative_to(work_dir.absolute()).as_posix()
            plan[job.method]["runs"][path] = job.plan_entry
        atomic.write_json(work_dir / PLAN, plan)


def _print_changed_inputs(job: Job, previous: dict[str, dict[str, str]] | None) -> None:
    from mmsafas.engine.fingerprint.config import list_changes

    if previous and (changes := list_changes(previous, job.inputs)):
        message = f"{job.method} gets new jobs, because {', '.join(changes)} changed"
        print(f"{message}; its previous runs stay on disk", file=sys.stderr)
