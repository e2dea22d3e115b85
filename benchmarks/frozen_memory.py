"""Peak memory of a whole `safas_accurate` run, as a multiple of its feature table.

    python -m benchmarks.frozen_memory [--clips N] [--target]

A linear map of the same width replaces the encoders, so that a large table is quick to compute.
The baseline is the peak of the same run on 96 clips.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from torch import nn

from benchmarks import fixtures
from benchmarks.harness import measure_process
from mmsafas import engine
from mmsafas.registry import MODELS

CHANNELS, INPUT_SIZE, VIEWS_PER_CLIP = 770, 8, 4


@MODELS.register_module()
class LinearEncoder(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(3 * INPUT_SIZE**2, CHANNELS))


def write_data_root(root, clip_count):
    """Write three domains with different crop sizes, so that none duplicates another."""
    args, count = argparse.Namespace(faces=None), clip_count // len(fixtures.SOURCES)
    for index, domain in enumerate(fixtures.SOURCES):
        fixtures.write_domain(root / domain, args, 16 + index, count, 1)
    return root


def train_model(root, work_dir, has_target):
    encoder = {"type": "mmsafas.LinearEncoder", "input_size": INPUT_SIZE}
    options = {
        "model.backbone.branches": {"_delete_": True, "scene": encoder},
        "model.head.prior_weights": (),
        "train_dataloader.dataset.pipeline": [{"type": "mmsafas.RandomViews", "num_views": 2}],
        "train_cfg.max_epochs": 1,
    }
    domains = {"target": fixtures.SOURCES[-1]} if has_target else {"sources": fixtures.SOURCES}
    engine.train("safas_accurate", data_root=root, work_dir=work_dir, options=options, **domains)


def measure_peak_mb(root, name, has_target):
    command = [sys.executable, "-m", "benchmarks.frozen_memory", "--train", root, root / name]
    return measure_process(*command, *["--target"] * has_target)[1]


def print_peaks(directory, clip_count, has_target):
    os.environ["XDG_CACHE_HOME"] = str(directory / "cache")
    small, large = (write_data_root(directory / str(count), count) for count in (96, clip_count))
    target_count = has_target * clip_count // len(fixtures.SOURCES)
    # Training views are float16, and a target's one frame is float32.
    row_bytes = (clip_count - target_count) * VIEWS_PER_CLIP * 2 + target_count * 4
    table_mb = row_bytes * (1 + CHANNELS) / 2**20
    baseline_mb = measure_peak_mb(small, "baseline", has_target)
    print(f"{clip_count:,} clips, table {table_mb:.0f} MB, baseline {baseline_mb:.0f} MB")
    for cache_state in ("cold", "warm"):
        added_mb = measure_peak_mb(large, cache_state, has_target) - baseline_mb
        print(f"{cache_state} cache: +{added_mb:.0f} MB, {added_mb / table_mb:.2f}x the table")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=48_000)
    parser.add_argument("--target", action="store_true", help="test on a third of the clips")
    parser.add_argument("--train", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        train_model(*args.train, args.target)
    else:
        with tempfile.TemporaryDirectory() as temporary:
            print_peaks(Path(temporary), args.clips, args.target)
