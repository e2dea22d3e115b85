"""Error rates of the decisions that users get, by camera and by attack type.

    python -m benchmarks.decisions CAMERAS MODEL... [--apart CAMERA...]

CAMERAS is as for ``benchmarks.cameras``, but a camera may have one class only. The quality gate is
on, and the threshold is the model's. Every decision but ``live`` is a rejection, so BPCER counts
failures. APCER and BPCER are means over the cameras that have that class. The figures by attack
type, and APCER at 1% BPCER, pool the cameras' frames. The latter excludes failures.
"""

import argparse
import csv
from pathlib import Path
from statistics import fmean

import numpy as np

from mmsafas.deploy import FASInferencer
from mmsafas.evaluation.metrics import evaluate_scores
from mmsafas.formats.labels import parse_label_word
from mmsafas.formats.scores import Scores


def score_camera(inferencer, directory):
    """Return a ``(score, is_live, attack_type)`` for each frame. A failure's score is NaN."""
    with (directory / "list.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    results = inferencer([directory / row["path"] for row in rows])
    threshold, frames = inferencer.network.metadata.threshold, []
    for row, result in zip(rows, results, strict=True):
        score = result["live_score"]
        if score is None or (score >= threshold) != (result["decision"] == "live"):
            score = np.nan
        frames.append((score, parse_label_word(row["label"]), row["attack_type"]))
    return frames


def evaluate_frames(frames, threshold):
    score, is_live, attack_types = map(np.array, zip(*frames, strict=True))
    scored, rejected = (
        evaluate_scores(
            Scores.from_columns(values, is_live, attack_type=attack_types), threshold, True
        )
        for values in (score, np.nan_to_num(score))
    )
    return rejected | {"apcer_at_bpcer": scored["apcer_at_bpcer"]}


def format_rate(rate):
    return "" if rate is None else f"{rate:.1%}"


def print_results(frames_by_camera, threshold, apart):
    results = {name: evaluate_frames(rows, threshold) for name, rows in frames_by_camera.items()}
    print("| camera | APCER | BPCER | APCER at 1% BPCER | by attack type |\n|---|--:|--:|--:|---|")
    included = [name for name in results if name not in apart]
    pooled = evaluate_frames(
        [row for name in included for row in frames_by_camera[name]], threshold
    )
    for name, result in (results | {"pooled": pooled}).items():
        rates = result["far"], result["bpcer"], result["apcer_at_bpcer"].get("0.01")
        by_type = ", ".join(f"{key} {rate:.1%}" for key, rate in result["apcer_by_type"].items())
        print("|", " | ".join([name, *map(format_rate, rates), by_type]), "|")
    means = []
    for title, key in (("APCER", "far"), ("BPCER", "bpcer")):
        rates = {name: results[name][key] for name in included if results[name][key] is not None}
        means.append(fmean(rates.values()))
        worst = max(rates, key=rates.get)
        print(f"\nMean {title} {means[-1]:.1%}; worst {rates[worst]:.1%}, on {worst}", end="")
    print(f"\nHTER {fmean(means):.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cameras", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--apart", nargs="+", default=[], help="cameras to exclude from the means")
    args = parser.parse_args()
    directories = sorted(path.parent for path in args.cameras.glob("*/list.csv"))
    for model in args.models:
        inferencer = FASInferencer(model, detector="yunet")
        print(f"\n{model}\n")
        frames = {path.name: score_camera(inferencer, path) for path in directories}
        print_results(frames, inferencer.network.metadata.threshold, args.apart)


if __name__ == "__main__":
    main()
