"""Time and peak memory of the remaining subcommands, on small and large inputs."""

import sys

import numpy as np
import torch
import torchvision

from benchmarks.harness import MMSAFAS, measure_process, measure_seconds, print_row
from mmsafas.engine import train
from mmsafas.evaluation.metrics import evaluate_scores
from mmsafas.formats.score_files import write_scores
from mmsafas.formats.scores import Scores

#: AUC and EER alone, the usual way.
PLAIN_METRICS = """
import sys
sys.modules["pyarrow"] = None  # it is our dependency, and would only slow pandas down here
import numpy, pandas
del sys.modules["pyarrow"]
from sklearn.metrics import roc_auc_score, roc_curve
if sys.argv[1].endswith("csv"):
    table = pandas.read_csv(sys.argv[1]); labels, scores = table.is_bonafide, table.score
else:
    labels, scores = numpy.loadtxt(sys.argv[1], unpack=True)
fpr, tpr, _ = roc_curve(labels, scores)
print(roc_auc_score(labels, scores), fpr[abs(fpr + tpr - 1).argmin()])
"""


def measure_command(title, *arguments, rounds=1):
    time, memory = measure_process(*MMSAFAS, *arguments, rounds=rounds)
    print_row(title, None, time, "s", f"{memory:.0f} MB")


def run_suite(directory, args):
    measure_command("`train --help`", "train", "--help", rounds=3)
    measure_command("`configs`", "configs", rounds=3)
    measure_metrics(directory)
    small, large = directory / "small", directory / "large"
    measure_command("`synth`, 64 clips", "synth", small, "--subjects", 4, "--takes", 1)
    measure_command("`synth`, 960 clips", "synth", large)
    for root, clips, epochs in ((small, 64, 1), (large, 960, 15)):
        path_options, final = (
            ("--data-root", root, "--work-dir", root / "run"),
            root / "run/final.pth",
        )
        length = ("--cfg-options", f"train_cfg.max_epochs={epochs}")
        measure_command(
            f"`train` demo, {clips} clips, {epochs} epochs",
            "train",
            "safas_demo",
            *path_options,
            *length,
        )
        measure_command(f"`test`, {clips // 4} clips", "test", "safas_demo", final, *path_options)
        scores = ("--scores", root / "scores.csv")
        measure_command(
            f"`evaluate`, {clips // 4} clips", "evaluate", final, root / "sim_m", *scores
        )
    measure_command(
        "`calibrate`, 240 clips", "calibrate", final, large / "sim_m", "--apcer", 0.1, "--observed"
    )
    quiet = {"log_level": "ERROR"}
    in_python = measure_seconds(
        lambda: train("safas_demo", data_root=large, work_dir=directory / "api", options=quiet)
    )
    print_row("`train()` in Python, 960 clips, 15 epochs", None, in_python, "s")
    sweep = (
        "benchmark",
        "safas_demo",
        "--data-root",
        small,
        "--work-dir",
        directory / "sweep",
        "--seeds",
        0,
    )
    for state in ("to do", "finished"):
        measure_command(
            f"`benchmark`, 4 short jobs {state}",
            *sweep,
            "--parallel",
            2,
            "--cfg-options",
            "train_cfg.max_epochs=1",
        )
    measure_command("`report`, one run", "report", large / "run")
    hyperplanes = {
        f"fc{n}.{k}": v for n in range(3) for k, v in torch.nn.Linear(512, 1).state_dict().items()
    }
    backbone = {
        k: v for k, v in torchvision.models.resnet18().state_dict().items() if k[:3] != "fc."
    }
    torch.save({"state_dict": backbone | hyperplanes}, directory / "upstream.pth")
    measure_command(
        "`convert`", "convert", directory / "upstream.pth", "--out", directory / "converted.pth"
    )
    measure_command(
        "`export`, ResNet-18", "export", directory / "converted.pth", "--out", directory / "bundle"
    )


def measure_metrics(directory):
    rng = np.random.default_rng(0)
    for count in (1_000, 1_000_000):
        live, names = rng.random(count) < 0.3, np.arange(count)
        attack_types = rng.choice(["print", "replay"], count)
        scores = Scores.from_columns(
            rng.normal(live * 2.0), live, attack_type=attack_types, subject=names // 50, key=names
        )
        write_scores(directory / "scores.csv", scores)
        np.savetxt(directory / "scores.txt", np.c_[2 * live - 1, scores.score], "%d %.17g")
        for suffix in ("csv", "txt"):
            baseline, baseline_memory = measure_process(
                sys.executable, "-c", PLAIN_METRICS, directory / f"scores.{suffix}", rounds=3
            )
            time, memory = measure_process(
                *MMSAFAS, "metrics", directory / f"scores.{suffix}", rounds=3
            )
            print_row(
                f"`metrics`, {count:,} scores, {suffix}",
                baseline,
                time,
                "s",
                f"{memory:.0f} MB against {baseline_memory:.0f}",
            )
    print_row(
        "`evaluate_scores()` in Python, 1,000,000 scores",
        None,
        measure_seconds(lambda: evaluate_scores(scores)),
        "s",
    )
