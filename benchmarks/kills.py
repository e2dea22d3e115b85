"""SIGKILL a run 20 times, half of them inside a save.

python -m benchmarks.kills WORK_DIR
"""

import random
import subprocess
import sys
import time
from pathlib import Path

import torch

from mmsafas.formats import work_directory
from mmsafas.prepare.synth import synthesize_corpus

KILLS, EPOCHS = 20, 40


def start_training(base, name):
    options = {
        "train_cfg.max_epochs": EPOCHS,
        "train_dataloader.num_workers": 2,
        "model.backbone.drop_rate": 0.1,
        "optim_wrapper.accumulative_counts": 2,
    }
    command = [sys.executable, "-m", "mmsafas", "train", "safas_demo", "--data-root", base / "data"]
    command += [
        "--work-dir",
        base / name,
        *["--resume"] * bool(work_directory.list_saved_epochs(base / name)),
    ]
    command += ["--cfg-options", *(f"{key}={value}" for key, value in options.items())]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def kill_training(base, during_save, rng):
    """Kill one run, and return whether it left a partial checkpoint."""
    directory, start_time = base / "killed", time.time()

    def iterate_modified(pattern):
        for path in directory.glob(pattern):
            try:
                yield path.stat().st_mtime > start_time
            except FileNotFoundError:
                continue

    with start_training(base, "killed") as run:
        while not any(iterate_modified(".epoch_*.partial" if during_save else "epoch_*.pth")):
            assert run.poll() is None, "the run ended before it was killed"
            time.sleep(0.0002)
        time.sleep(0 if during_save else rng.uniform(0, 0.8))
        run.kill()
    return any(iterate_modified(".epoch_*.partial"))


if __name__ == "__main__":
    base, rng = Path(sys.argv[1]), random.Random(0)
    synthesize_corpus(base / "data", subjects=10)
    assert start_training(base, "reference").wait() == 0
    partial_count = sum(kill_training(base, index % 2, rng) for index in range(KILLS))
    assert start_training(base, "killed").wait() == 0
    for name in (f"epoch_{EPOCHS}.pth", "final.pth"):
        expected, killed = (
            torch.load(base / run / name)["state_dict"] for run in ("reference", "killed")
        )
        torch.testing.assert_close(killed, expected, rtol=0, atol=0)
    print(f"{KILLS} kills, {partial_count} of them inside a save: same weights as with none")
