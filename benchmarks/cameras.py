"""Error on real cameras that training never saw.

    python -m benchmarks.cameras CAMERAS WORK_DIR

CAMERAS holds a directory for each camera, with a ``list.csv`` for ``mmsafas prepare csv``. Every
fourth camera is left out in turn. Each step is one of the product's own commands, and a step that
has finished is not repeated.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image

from mmsafas.evaluation.metrics import evaluate_scores
from mmsafas.formats.manifest import read_manifest
from mmsafas.formats.scores import Scores

FOLDS = 4
METRICS = ("auc", "hter", "apcer", "bpcer")
MODELS = (
    *("width", "starter", "starter_accurate"),
    *("safas_ocim", "safas_accurate", "frozen_erm", "safas_fast"),
)
#: safas_ocim at a twelfth of its length and a tenth of its pixels, which two cores can finish.
SHORT_SCHEDULE = (
    *("--amp", "--cfg-options", "model.input_size=80", "train_cfg.max_epochs=8"),
    *("param_scheduler.0.milestones=[4,6]", "default_hooks.pgirm.start_epoch=2"),
)
TOOLS = Path(__file__).resolve().parents[1] / "tools"


def run_tool(subcommand, *arguments, stdout=sys.stderr):
    command = [sys.executable, TOOLS / f"{subcommand}.py", *arguments]
    return subprocess.run(list(map(str, command)), stdout=stdout, check=True).stdout


def iterate_folds(cameras):
    """Yield the source cameras and the test cameras of each fold."""
    for fold in range(FOLDS):
        test_cameras = cameras[fold::FOLDS]
        yield [camera for camera in cameras if camera not in test_cameras], test_cameras


def read_finished_runs(work_dir, config):
    """Yield each run's directory, and the metrics of each of its test cameras."""
    for path in sorted(work_dir.glob(f"runs/{config}-*/*/seed*/metrics.json")):
        yield path.parent, json.loads(path.read_text())["by_target"]


def train_config(config, root, work_dir, seeds):
    """Train `config` on every fold, and return each camera's metrics for each seed."""
    path_options = (
        "--data-root",
        root,
        "--work-dir",
        work_dir / "runs",
        "--protocols",
        "four_folds",
    )
    run_tool("benchmark", config, *path_options, "--seeds", *seeds)
    results = defaultdict(list)
    for _, by_camera in read_finished_runs(work_dir, config):
        for camera, metrics in by_camera.items():
            results[camera].append(metrics)
    return results


def train_safas_ocim(root, cameras, work_dir):
    """Train one seed only, because it takes longer than all other models together."""
    results = {}
    for fold, (sources, test_cameras) in enumerate(iterate_folds(cameras)):
        run = work_dir / f"safas_ocim/fold{fold}"
        if not (run / "metrics.json").exists():
            resume = ["--resume"] * any(run.glob("epoch_*.pth"))
            path_options = ("--data-root", root, "--work-dir", run, "--sources", *sources)
            run_tool("train", "configs/safas_ocim.py", *path_options, *resume, *SHORT_SCHEDULE)
        results |= evaluate_model(run / "final.pth", [root / name for name in test_cameras], run)
    return results


def evaluate_model(model, data, directory):
    if not (result_path := directory / "evaluation.json").exists():
        options = ("--by", "domain", "--no-quality-gate", "--scores", directory / "left_out.csv")
        output = run_tool("evaluate", model, *data, *options, "--json", stdout=subprocess.PIPE)
        result_path.write_bytes(output)
    return {
        camera: [metrics] for camera, metrics in json.loads(result_path.read_text())["by"].items()
    }


def evaluate_face_width(root, cameras):
    """Evaluate the face's width as a score, at the sources' equal-error threshold."""

    def read_widths(names):
        score, is_live = [], []
        for clips in (read_manifest(root / name) for name in names):
            for row in np.flatnonzero(clips.acquired).tolist():
                with Image.open(root / clips.list_crop_paths(row)[0]) as crop:
                    score.append(crop.width)
                is_live.append(clips.is_live[row])
        return Scores.from_columns(score, is_live)

    results = {}
    for sources, test_cameras in iterate_folds(cameras):
        threshold = evaluate_scores(read_widths(sources))["threshold"]
        results |= {
            camera: [evaluate_scores(read_widths([camera]), threshold)] for camera in test_cameras
        }
    return results


def print_table(title, results):
    rows = {
        camera: [fmean(seed[key] for seed in results[camera]) for key in METRICS]
        for camera in sorted(results)
    }
    rows["mean"] = list(map(fmean, zip(*rows.values(), strict=True)))
    print(f"\n{title}\n\n| camera | AUC | HTER | APCER | BPCER |\n|---|--:|--:|--:|--:|")
    for name, (auc, *rates) in rows.items():
        print(f"| {name} | {auc:.3f} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |")
    by_seed = [
        fmean(metrics["hter"] for metrics in seed) for seed in zip(*results.values(), strict=True)
    ]
    print("\nMean HTER by seed:", ", ".join(f"{rate:.2%}" for rate in by_seed), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cameras", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS, help="these, or shipped configs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    root = args.work_dir / "data"
    cameras = sorted(path.parent.name for path in args.cameras.glob("*/list.csv"))
    if len(cameras) < FOLDS:
        parser.error(f"{args.cameras} needs {FOLDS} or more directories with a list.csv")
    for camera in cameras:
        if not (root / camera / "manifest.csv").exists():
            run_tool("prepare", "csv", args.cameras / camera / "list.csv", "--out", root / camera)
    for model in args.models:
        match model:
            case "width":
                results = evaluate_face_width(root, cameras)
            case "starter" | "starter_accurate":
                results = evaluate_model(model, [root], args.work_dir / model)
            case "safas_ocim":
                results = train_safas_ocim(root, cameras, args.work_dir)
            case _:
                results = train_config(model, root, args.work_dir, args.seeds)
        print_table(model, results)


if __name__ == "__main__":
    main()
