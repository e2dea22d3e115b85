"""Runs each job in a separate process, so that one failure stops no other job."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import chain
from subprocess import PIPE, Popen

from mmsafas.config.loading import disable_config_formatter
from mmsafas.errors import UserError
from mmsafas.sweep.jobs import Job
from mmsafas.utils import atomic
from mmsafas.utils.processes import count_usable_cores


def run_jobs(jobs: Sequence[Job], parallel: int | None = None) -> list[Job]:
    """Run the unfinished ``jobs``, ``parallel`` at a time, and return those that failed."""
    pending = [job for job in jobs if not job.is_finished]
    print(f"{len(jobs) - len(pending)} of {len(jobs)} jobs are finished", file=sys.stderr)
    if not pending:
        return []
    environments = make_worker_environments(_list_visible_gpus(), parallel)
    shared_iterator = iter(queue := list(pending))
    with ThreadPoolExecutor(len(environments)) as pool:
        try:
            futures = [pool.submit(_run_worker, shared_iterator, env) for env in environments]
            for future in as_completed(futures):
                future.result()
        finally:
            queue.clear()  # after an exception, no further job starts
    return [job for job in pending if not job.is_finished]


def make_worker_environments(gpus: Sequence[str], parallel: int | None) -> list[dict[str, str]]:
    """Return the environment variables that give each worker a GPU and a fraction of the cores."""
    if parallel is not None and parallel < 1:
        raise UserError(f"--parallel must be at least 1, got {parallel}")
    worker_count = parallel or max(1, len(gpus))
    core_count = str(max(1, count_usable_cores() // worker_count))
    limits = {"OMP_NUM_THREADS": core_count, "LOKY_MAX_CPU_COUNT": core_count}
    return [
        limits | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})
        for index in range(worker_count)
    ]


def _list_visible_gpus() -> list[str]:
    import torch

    count, device_ids = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return device_ids.split(",")[:count] if device_ids else list(map(str, range(count)))


def _run_worker(jobs: Iterator[Job], environment: dict[str, str]) -> None:
    """Send ``jobs`` to a worker process one at a time, and replace the worker if it is killed."""
    # With -P and this path, the worker imports the modules that this process fingerprinted.
    module_path = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = os.environ | environment | {"PYTHONPATH": module_path}
    # Without UTF-8 mode, Windows writes the log in a code page that lacks most characters.
    command = [sys.executable, "-PX", "utf8", "-m", "mmsafas.sweep.worker", str(os.getpid())]
    for first_job in jobs:
        with Popen(command, stdin=PIPE, stdout=PIPE, env=environment) as worker:
            for job in chain([first_job], jobs):
                if not _run_job(worker, job):
                    break


def _run_job(worker: Popen[bytes], job: Job) -> bool:
    """Run ``job`` and print its status. Return False if ``worker`` has exited."""
    config_path = job.work_dir / f"{job.method}.py"
    atomic.write_text(config_path, disable_config_formatter(job.cfg).pretty_text)
    job.log_path.touch()
    assert worker.stdin and worker.stdout
    request = json.dumps([str(job.log_path), str(config_path), job.amp, job.inputs])
    worker.stdin.write(f"{request}\n".encode())
    worker.stdin.flush()
    response = worker.stdout.readline()
    last_line = job.log_path.read_text("utf-8", "replace").strip().rpartition("\n")[2]
    status = "done" if job.is_finished else f"FAILED: {last_line}"
    print(f"{job.title}: {status}", file=sys.stderr, flush=True)
    return bool(response)
