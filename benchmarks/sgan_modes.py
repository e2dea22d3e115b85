"""Mode coverage on 25 Gaussians over five seeds.

    python -m benchmarks.sgan_modes WORK_DIR

A local pair is an ordinary GAN with the same networks, data and number of steps.
"""

import json
import sys
from pathlib import Path
from statistics import fmean, stdev

from mmsafas.engine import train

if __name__ == "__main__":
    runs = []
    for seed in range(5):
        directory = Path(sys.argv[1], f"seed{seed}")
        train("sgan_mixture", seed=seed, work_dir=directory, options={"log_level": "ERROR"})
        runs.append(json.loads((directory / "coverage.json").read_text()))
    results_by_model = {
        "SGAN": [r["global"] for r in runs],
        "single GAN": [r["local"][0] for r in runs],
    }
    for name, results in results_by_model.items():
        for key in ("modes", "good_share"):
            values = [result[key] for result in results]
            print(f"{name}, {key}: {fmean(values):.3g} ± {stdev(values):.2g}, from {values}")
