"""Plans and runs a sweep in one call."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmsafas.errors import UserError
from mmsafas.sweep.grid import Grid
from mmsafas.sweep.jobs import Job, plan_jobs, record_plan
from mmsafas.sweep.launch import run_jobs
from mmsafas.sweep.runs import Run, read_planned_run


class JobsFailedError(UserError):
    """Raised if any job failed, after all jobs have ended.

    Attributes:
        failed_jobs: Each has a ``title``, a ``work_dir`` and a ``log_path``.
        finished_count: The number of jobs that have a result.
    """

    def __init__(self, failed_jobs: Sequence[Job], finished_count: int) -> None:
        super().__init__(f"{len(failed_jobs)} jobs failed; see {failed_jobs[0].log_path}")
        self.failed_jobs, self.finished_count = failed_jobs, finished_count


def run_benchmark(
    configs: str | Path | Sequence[str | Path],
    data_root: str | Path,
    work_dir: str | Path,
    *,
    seeds: Sequence[int] = (0, 1, 2),
    protocols: str | Path | Sequence[str | Path] = (),
    targets: str | Sequence[str] = (),
    grid: Grid | None = None,
    options: Mapping[str, Any] | None = None,
    amp: bool = False,
    parallel: int | None = None,
    job_index: int | None = None,
) -> list[Run]:
    """Train every config on every protocol and seed, each in a new process.

    A second call skips the finished jobs and resumes the interrupted ones.
    ``mmsafas.report.write_report(work_dir)`` then writes the tables and the page.

    Args:
        configs: Config files, or the names of shipped configs.
        data_root: A directory of prepared domains.
        work_dir: The directory for the runs.
        seeds: The seeds with which each config is trained.
        protocols: Shipped protocols or ``.toml`` files. By default, each domain is left out.
        targets: Keep only the protocols that test one of these domains.
        grid: The values to try for each key, as in ``{"model.neck.loss_weight": [0.1, 0.5]}``.
        options: Overrides for every config, as ``--cfg-options`` gives them.
        amp: Train in mixed precision.
        parallel: The number of concurrent jobs. The default is one for each GPU.
        job_index: Run only this job, as a task of a Slurm array does.

    Returns:
        A ``Run`` for each job, with its ``method``, ``protocol``, ``seed``, ``setting``,
        ``work_dir`` and ``metrics``.

    Raises:
        UserError: An argument, a config or the data is invalid. Nothing has been trained.
        JobsFailedError: Some jobs failed. The others have finished.
    """
    work_dir = Path(work_dir).expanduser()
    configs, targets, protocols = map(_to_strings, (configs, targets, protocols))
    data_root = Path(data_root).expanduser()
    jobs = plan_jobs(configs, data_root, work_dir, seeds, targets, options, amp, protocols, grid)
    if job_index is not None and not 0 <= job_index < len(jobs):
        raise UserError(f"the job index must be in [0, {len(jobs) - 1}], got {job_index}")
    record_plan(work_dir, jobs)
    jobs = jobs if job_index is None else [jobs[job_index]]
    if failed_jobs := run_jobs(jobs, parallel):
        raise JobsFailedError(failed_jobs, len(jobs) - len(failed_jobs))
    return [read_planned_run(job.method, job.work_dir, job.plan_entry) for job in jobs]


def _to_strings(values: str | Path | Sequence[str | Path]) -> list[str]:
    return [str(values)] if isinstance(values, str | Path) else list(map(str, values))
