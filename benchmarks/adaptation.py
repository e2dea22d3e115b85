"""What `adapt` gains from 20 live frames and 20 attacks.

    python -m benchmarks.adaptation ROOT

ROOT is a data root whose subjects are recordings. For each camera that has several of each class,
half of the recordings give the samples, and the others are the test.
"""

import argparse
import shutil
import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import torch

from mmsafas.deploy.adapt import UnsafeAdaptationError, adapt
from mmsafas.deploy.labeled_data import DataOptions, LabeledData
from mmsafas.deploy.scoring import get_middle_views
from mmsafas.evaluation.probability import compute_live_probability
from mmsafas.formats.manifest import (
    DOMAIN_METADATA_FILE,
    MANIFEST_FILE,
    list_domains,
    read_manifest,
)
from mmsafas.inference.backends.network import load_network

SAMPLES = 20


def sample_splits(clips, count):
    """Yield `count` random splits: the live and attack rows to adapt on, and a test mask."""
    rng, live, subjects = np.random.default_rng(1), clips.is_live, sorted(set(clips.subject))
    for _ in range(200):
        adaptation_subjects = rng.permutation(subjects)[: (len(subjects) + rng.integers(2)) // 2]
        is_adaptation = np.isin(clips.subject, adaptation_subjects)
        classes = (live & clips.acquired, ~live & clips.acquired)
        if count and all(
            (is_adaptation & c).sum() >= SAMPLES and (~is_adaptation & c).sum() >= 10
            for c in classes
        ):
            count -= 1
            yield (
                [rng.choice(np.flatnonzero(is_adaptation & c), SAMPLES, False) for c in classes],
                ~is_adaptation,
            )


def write_domain_subset(domain, rows, directory):
    """Write a domain to `directory` that links to the `rows` of `domain`."""
    directory.mkdir()
    shutil.copy(domain / DOMAIN_METADATA_FILE, directory)
    for subdirectory in domain.glob("*/"):
        (directory / subdirectory.name).symlink_to(subdirectory.resolve())
    header, *lines = (domain / MANIFEST_FILE).read_text("utf-8").splitlines(keepends=True)
    (directory / MANIFEST_FILE).write_text(header + "".join(lines[row] for row in rows), "utf-8")
    return directory


def measure_camera_hters(model, domain, count, temporary):
    """Yield each split's HTER (before, live only, both classes) and its seconds."""
    clips = read_manifest(domain)
    if not (splits := list(sample_splits(clips, count))):
        return
    data = LabeledData(model, domain, DataOptions(quality_gate=False))
    faces = list(map(get_middle_views, data.iterate_parts(1)))  # as `infer` detects them
    acquired = np.array(list(map(bool, faces)))
    faces = list(filter(None, faces))
    features = np.concatenate(
        [data.network.extract_features([v[None] for v in views]) for views in faces]
    )
    is_live = clips.is_live[acquired]

    def compute_hter(network, rows):
        logits = network.model.head.compute_logits(torch.from_numpy(features)).detach().numpy()
        accepted, rows = (
            compute_live_probability(logits) >= network.metadata.threshold,
            rows[acquired],
        )
        return (1 - accepted[rows & is_live].mean() + accepted[rows & ~is_live].mean()) / 2

    for index, ((live, attacks), test) in enumerate(splits):
        values = [compute_hter(data.network, test)]
        for name, rows in (("live", live), ("both", np.concatenate([live, attacks]))):
            directory = write_domain_subset(
                domain, sorted(rows), temporary / f"{domain.name}{index}{name}"
            )
            start = perf_counter()
            try:
                result = adapt(model, directory, directory / "adapted.pth", quality_gate=False)[
                    "out"
                ]
            except UnsafeAdaptationError as error:
                print(f"{directory.name}: {error}", file=sys.stderr)
                result = model
            seconds = perf_counter() - start
            values.append(compute_hter(load_network(result), test))
        yield *values, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--splits", type=int, default=5)
    args = parser.parse_args()
    print("| camera | before | live alone | live and attacks | seconds |\n|---|--:|--:|--:|--:|")
    rows = []

    def print_means(name, values):
        *rates, seconds = means = list(map(fmean, zip(*values, strict=True)))
        print(
            f"| {name} | " + " | ".join(f"{r:.1%}" for r in rates) + f" | {seconds:.1f} |",
            flush=True,
        )
        return means

    with TemporaryDirectory() as temporary:
        for camera in list_domains(args.root):
            if results := list(
                measure_camera_hters(args.model, args.root / camera, args.splits, Path(temporary))
            ):
                rows.append(print_means(camera, results))
    print_means("mean", rows)


if __name__ == "__main__":
    main()
