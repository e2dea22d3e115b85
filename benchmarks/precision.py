"""Whether mixed precision keeps the result.

    python -m benchmarks.precision DIRECTORY

Trains safas_ocim on the simulated corpus with and without --amp, with the same seeds, several
runs at a time. It needs a GPU.
"""

import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from scipy import stats

from mmsafas.prepare.synth import synthesize_corpus

PROTOCOLS, SEEDS, CONCURRENT_RUNS = ("OCI_M", "OMI_C", "OCM_I", "ICM_O"), (0, 1), 8
OPTIONS = (
    *("train_cfg.max_epochs=30", "train_cfg.val_interval=10", "default_hooks.pgirm.start_epoch=6"),
    *("default_hooks.checkpoint.interval=30", "log_level=WARNING"),
    *("train_dataloader.num_workers=2", "val_dataloader.num_workers=1"),
)


def train_model(directory, protocol, seed, amp):
    work_dir = directory / f"{protocol}_{seed}_{amp}"
    command = [sys.executable, "-m", "mmsafas", "train", "safas_ocim", f"--seed={seed}"]
    command += ["--protocol", protocol, "--data-root", directory / "data", "--work-dir", work_dir]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(
        [*command, "--cfg-options", f"amp={amp}", *OPTIONS],
        check=True,
        stdout=subprocess.DEVNULL,
        env=environment,
    )
    return json.loads((work_dir / "metrics.json").read_text())


def main(directory):
    synthesize_corpus(directory / "data")
    jobs = product(PROTOCOLS, SEEDS, (False, True))
    with ThreadPoolExecutor(CONCURRENT_RUNS) as pool:
        results = list(pool.map(lambda job: train_model(directory, *job), jobs))
    print(
        "| simulated data | float32 | --amp | paired difference, 95% interval |\n|---|--:|--:|--:|"
    )
    for metric in ("auc", "eer", "hter"):
        full, mixed = ([100 * result[metric] for result in results[n::2]] for n in (0, 1))
        low, high = stats.ttest_rel(mixed, full).confidence_interval()
        means = " | ".join(f"{statistics.fmean(values):.2f}%" for values in (full, mixed))
        print(f"| {metric.upper()} | {means} | {low:+.2f} to {high:+.2f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
