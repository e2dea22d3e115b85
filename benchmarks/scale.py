"""OCIM's size and ten times that: start-up, memory, time a step, and the workers' memory."""

import json
import re
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from benchmarks import fixtures
from benchmarks.harness import measure_seconds, print_row
from benchmarks.loop import TRIVIAL


def read_private_megabytes(process="self"):
    """Return a process's private memory, which grows if it touches inherited Python objects."""
    sizes = re.findall(r"Private_Dirty:\s*(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text())
    return int(sizes[0]) / 1024


def run_suite(directory, args):
    for videos in (7_000, 70_000):
        root = fixtures.write_source_domains(
            directory / str(videos), args, 64, videos, frame_count=30
        )
        command = [sys.executable, "-m", "benchmarks.scale", root]
        result = json.loads(subprocess.check_output(command).splitlines()[-1])
        size = f"{videos:,} videos of 30 frames"
        print_row(
            f"start-up, {size}", None, result["start"], "s", f"adds {result['memory']:.0f} MB"
        )
        workers = ", ".join(f"{size:.0f}" for size in result["workers"])
        print_row(
            f"a step, {size}",
            None,
            result["step"],
            "ms",
            f"a worker's own MB after each epoch: {workers}",
        )


def measure_training(root):
    """Train a trivial network on small views, so that the framework's overhead dominates."""
    options = TRIVIAL | {"train_dataloader.num_workers": 2, "model.input_size": 32, "holdout": 0.1}
    # The first Runner of a process pays for imports.
    fixtures.build_ready_runner(
        fixtures.write_source_domains(root / "warm", Namespace(faces=None), 64, 96), options
    )
    before, runners = read_private_megabytes(), []
    start = measure_seconds(lambda: runners.append(fixtures.build_ready_runner(root, options)))
    start += measure_seconds(lambda: runners[0].val_loop)
    memory, loader = read_private_megabytes() - before, runners[0].train_dataloader
    steps, workers = [], []
    for _ in range(3):
        steps.append(1000 * measure_seconds(runners[0].train_loop.run_epoch) / len(loader))
        workers.append(read_private_megabytes(loader._iterator._workers[0].pid))
    print(
        json.dumps({"start": start, "memory": memory, "step": sorted(steps)[1], "workers": workers})
    )


if __name__ == "__main__":
    measure_training(Path(sys.argv[1]))
