"""The worker process of a sweep: ``python -m mmsafas.sweep.worker PARENT_PID``.

It reads one job a line, runs each in a new process, and responds with a line when that has
exited. The standard library's fork server does not replace it: that imports the caller's
``__main__`` again, and has one environment for all workers.
"""

import gc
import json
import multiprocessing
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock

from mmsafas.config.loading import disable_config_formatter, load_config
from mmsafas.errors import UserError
from mmsafas.formats import work_directory
from mmsafas.sweep.runs import read_metrics
from mmsafas.utils.processes import exit_with_parent

#: These imports take longer than a short job, so the worker does them once and forks each job.
_PRELOADED_MODULES = ("mmsafas.engine", "mmpretrain.engine", "mmpretrain.models", "torch._dynamo")


def train_unless_finished(config: Path, amp: bool, inputs: dict[str, Any] | None = None) -> None:
    """Train or resume the job in the directory of ``config``, unless it has a result.

    Raises:
        UserError: The fingerprint is no longer ``inputs``, with which the job was planned.
    """
    from mmsafas.engine import train
    from mmsafas.sweep.inputs import check_inputs

    with FileLock(config.with_name(".job.lock")):  # another sweep may be running the same job
        if read_metrics(config.parent)[0]:
            return
        cfg = disable_config_formatter(load_config(config))
        if inputs:
            check_inputs(cfg, inputs)
        has_checkpoint = bool(work_directory.list_saved_epochs(config.parent))
        # No launcher: the tasks that srun starts together are separate jobs, not ranks.
        train(cfg, resume=has_checkpoint, amp=amp, launcher="none")


def _run_job(parent_pid: int, config: str, amp: bool, inputs: dict[str, Any]) -> None:
    exit_with_parent(parent_pid)
    try:
        train_unless_finished(Path(config), amp, inputs)
    except (UserError, OSError) as error:
        sys.exit(str(error))  # the sweep prints the last line of the log


def _serve_requests() -> None:
    # Importing MMEngine initializes CUDA, which is unusable after a fork.
    can_fork = sys.platform == "linux" and not os.environ.get("CUDA_VISIBLE_DEVICES")
    context: Any = multiprocessing.get_context("fork" if can_fork else "spawn")
    response_descriptor = os.dup(sys.stdout.fileno())
    for line in sys.stdin:
        log_path, *arguments = json.loads(line)
        with Path(log_path).open("ab") as file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(file.fileno(), stream.fileno())
        for module in _PRELOADED_MODULES if can_fork else ():
            import_module(module)
        gc.freeze()  # otherwise a job's garbage collector copies all of the shared pages
        process = context.Process(target=_run_job, args=(os.getpid(), *arguments))
        process.start()
        process.join()
        os.write(response_descriptor, b"\n")


if __name__ == "__main__":
    exit_with_parent(int(sys.argv[1]))
    _serve_requests()
    os._exit(0)  # all output is written, and unloading torch takes a second
