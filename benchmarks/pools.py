"""What the reuse of batch memory buys: the input path with each pool, and with new memory.

These are CPU times, since a page fault is work for the kernel and not a wait.
"""

import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np

from benchmarks import fixtures
from benchmarks.harness import pin_to_one_core, print_row

VIDEOS = 384


def run_suite(directory, args):
    root = fixtures.write_source_domains(directory, args, 200, VIDEOS)
    with pin_to_one_core():
        runner = fixtures.build_ready_runner(root, {"train_dataloader.num_workers": 0})
        maker = runner.train_dataloader.dataset.make_batch
        for name, owner in (("uint8", maker), ("float", runner.model.data_preprocessor)):
            new_memory = mock.patch.object(owner, "_buffer_pool", np)
            times = measure_medians(
                lambda: measure_epoch(runner), lambda: measure_epoch(runner), new_memory
            )
            print_row(f"BufferPool for the {name} batch", *times[:, 0], "ms", "a sample; no worker")

        baseline_runner, runner = (
            fixtures.build_ready_runner(root, {"train_dataloader.num_workers": 1}) for _ in "ab"
        )
        baseline_runner.train_dataloader.dataset.make_batch.pool = None
        times = measure_medians(
            lambda: measure_epoch(baseline_runner, False),
            lambda: measure_epoch(runner, False),
            nullcontext(),
        )
        for name, both in zip(("main process", "worker"), times.T, strict=True):
            print_row(f"BatchPool, {name}", *both, "ms", "a sample; against torch's shared memory")


def measure_medians(baseline, function, baseline_context, rounds=3):
    """Return the median results of `baseline` and of `function`, after one warm-up round."""
    times = []
    for _ in range(rounds + 1):
        with baseline_context:
            first = baseline()
        times.append([first, function()])
    return np.apply_along_axis(median, 0, times[1:])


def measure_epoch(runner, normalize=True):
    """Return the CPU milliseconds per sample of the main process and of the workers."""
    loader = runner.train_dataloader
    before = read_cpu_seconds(loader)
    for batch in loader:
        if normalize:
            runner.model.data_preprocessor(batch, training=True)
        else:  # touch each page, as the copy to a GPU would
            batch["views"][0].flatten()[::4096].sum()
    return 1000 * (read_cpu_seconds(loader) - before) / VIDEOS


def read_cpu_seconds(loader):
    workers = getattr(loader._iterator, "_workers", ())
    threads = (path for w in workers for path in Path(f"/proc/{w.pid}/task").glob("*/schedstat"))
    return np.array(
        [time.process_time(), sum(int(t.read_text().split()[0]) for t in threads) / 1e9]
    )
