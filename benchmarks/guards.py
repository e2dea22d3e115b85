"""Error rates and CPU time per photo on real cameras.

    python -m benchmarks.guards CAMERAS MODEL

CAMERAS is as for ``benchmarks.cameras``. BPCER counts every decision but ``live``, failures
included, and each rate is a mean over the cameras.
"""

import argparse
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, median

import cv2
import numpy as np

import mmsafas
from benchmarks.gate import list_image_paths
from mmsafas.deploy import FASInferencer
from mmsafas.media.images import read_image

#: Each condition maps a file to the inferencer's input.
CONDITIONS = {
    "files": lambda path: path,
    "arrays": read_image,
    "bgr": lambda path: cv2.cvtColor(read_image(path), cv2.COLOR_RGB2BGR),
    "grayscale": lambda path: cv2.cvtColor(read_image(path), cv2.COLOR_RGB2GRAY),
    "blue-light": lambda path: (read_image(path) * (0.6, 0.8, 1.0)).astype(np.uint8),
}


def measure_photo(inferencer, photo, rounds):
    """Return the decision on ``photo``, and the lowest CPU time of ``rounds`` calls in ms."""
    durations = []
    for _ in range(rounds):
        start = time.process_time()
        (result,) = inferencer(photo)
        durations.append(1000 * (time.process_time() - start))
    return result["decision"], min(durations)


def measure_condition(inferencer, cameras, load_input, count, rounds):
    """Return the values of a table row, without the condition's name."""
    accept_rates, totals, durations = defaultdict(list), defaultdict(Counter), []
    for camera in cameras:
        for is_live in (True, False):
            if paths := list_image_paths(camera, is_live, count):
                measured = [measure_photo(inferencer, load_input(path), rounds) for path in paths]
                decisions = Counter(decision for decision, _ in measured)
                accept_rates[is_live].append(decisions["live"] / len(paths))
                totals[is_live] += decisions
                durations += [duration for _, duration in measured]
    return [
        f"{1 - fmean(accept_rates[True]):.2%}",
        f"{fmean(accept_rates[False]):.2%}",
        f"{fmean(durations):.2f}",
        f"{median(durations):.2f}",
        *(
            ", ".join(
                f"{decision_count} {name}" for name, decision_count in totals[is_live].most_common()
            )
            for is_live in (True, False)
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cameras", type=Path)
    parser.add_argument("model")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=["files", "arrays"])
    parser.add_argument("--count", type=int, help="photos a camera and class (default: all)")
    parser.add_argument("--rounds", type=int, default=1, help="calls a photo; the fastest counts")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    inferencer = FASInferencer(args.model)
    cameras = sorted(path.parent for path in args.cameras.glob("*/list.csv"))
    inferencer(next(cameras[0].glob("*/*")))  # loads the detector and the decoder
    print(f"{Path(mmsafas.__file__).parent}, version {mmsafas.__version__}\n")
    print("| input | BPCER | APCER | mean ms | median ms | live photos | attacks |")
    print("|---|--:|--:|--:|--:|---|---|")
    for name in args.conditions:
        values = measure_condition(inferencer, cameras, CONDITIONS[name], args.count, args.rounds)
        print("|", " | ".join([name, *values]), "|", flush=True)


if __name__ == "__main__":
    main()
