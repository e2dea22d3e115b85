"""The CPU count, and worker processes."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress


def count_usable_cores() -> int:
    """Return the number of cores after affinity masks (Slurm) and CPU quotas (containers)."""
    from joblib import cpu_count

    return cpu_count()


def map_in_parallel[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], worker_count: int
) -> Iterator[Result]:
    """Apply ``function`` in single-threaded processes, and yield results as they complete."""
    if worker_count <= 1:
        return map(function, tasks)
    from joblib import Parallel, delayed, parallel_config

    worker_options = {"initializer": _start_worker, "initargs": (os.getpid(),)}
    with parallel_config("loky", inner_max_num_threads=1, **worker_options):
        return Parallel(worker_count, return_as="generator_unordered")(
            map(delayed(function), tasks)
        )


def _start_worker(parent_pid: int) -> None:
    import cv2

    cv2.setNumThreads(1)
    exit_with_parent(parent_pid)


def exit_with_parent(parent_pid: int) -> None:
    """Exit when the process ``parent_pid`` ends, so that a killed job stops writing.

    ``os.getppid`` cannot detect that: on Windows it keeps its value, and in a virtual
    environment
    it identifies the launcher that starts Python.
    """
    import psutil

    def wait_and_exit() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent_pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()
