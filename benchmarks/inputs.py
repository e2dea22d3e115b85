"""The input path on one core: from files, through the real DataLoader, to the normalised batch."""

import torch

from benchmarks import fixtures, plain
from benchmarks.harness import pin_to_one_core, print_row, time_side_by_side

VIDEOS = 384


def run_suite(directory, args):
    for side in (200, 600):
        root = fixtures.write_source_domains(directory / str(side), args, side, VIDEOS)
        for workers in (0, 1):
            with pin_to_one_core():
                measure_input_path(root, side, workers)


def measure_input_path(root, side, workers):
    runner = fixtures.build_ready_runner(root, {"train_dataloader.num_workers": workers})
    baseline_loader = plain.build_training_loader(root, workers)

    def run_baseline_epoch():
        for first, second, _, _ in baseline_loader:
            torch.cat([first, second])

    def run_epoch():
        for batch in runner.train_dataloader:
            runner.model.data_preprocessor(batch, training=True)

    times = (1000 * t / VIDEOS for t in time_side_by_side(run_baseline_epoch, run_epoch, rounds=5))
    worker_note = "a worker on the same core" if workers else "no worker"
    print_row(f"input path, {side} px crops", *times, "ms", f"a sample of two views; {worker_note}")
