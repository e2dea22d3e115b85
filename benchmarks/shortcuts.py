"""Error once the easy cues are gone.

    python -m benchmarks.shortcuts WORK_DIR

WORK_DIR is that of a finished ``benchmarks.cameras``. Each model scores changed copies of the
cameras that it left out, at its own threshold. The faces keep their boxes, and the gate is off.
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import torch

from benchmarks.cameras import read_finished_runs
from mmsafas.augmentation import scenes
from mmsafas.faces.context import ContextImage
from mmsafas.faces.crop import Box
from mmsafas.formats.manifest import list_domains, read_manifest
from mmsafas.inference.backends.network import load_network, make_face_views


def shift_box(scene):
    return scene._replace(face=Box(*(edge + 2 for edge in scene.face)))


SHORTCUTS = {
    "unchanged": lambda scene: scene,
    "no bezel": partial(scenes.narrow_frame, context=1.4),
    "one face size": partial(scenes.rescale_scene, size=80),
    "JPEG 40": partial(scenes.recompress_scene, quality=40),
    "blurred": partial(scenes.blur_scene, fraction=0.012),
}
NUISANCES = {"JPEG 75": partial(scenes.recompress_scene, quality=75), "box moved 2 px": shift_box}


def read_domain_sample(domain, every):
    clips = read_manifest(domain)
    rows = np.flatnonzero(clips.acquired)[::every]
    frames = [clips.list_context_frames(row)[0] for row in rows]
    images = [ContextImage(cv2.imread(domain.parent / f.path), Box(*f.box)) for f in frames]
    return images, clips.is_live[rows]


@torch.inference_mode()
def encode_variants(network, scene):
    """Return `(variants, channels)` features, which are the same in every fold and seed."""
    changed = (change(scene) for change in (SHORTCUTS | NUISANCES).values())
    faces = [make_face_views(network.metadata, None, variant) for variant in changed]
    views = [np.stack(crops)[..., ::-1].copy() for crops in zip(*faces, strict=True)]
    return network.model.backbone.encode(network.model.data_preprocessor.convert_views(views))


def print_model_errors(name, runs, root, every):
    """Print one table row. `runs` holds each model's path with its test cameras."""
    features, rates = {}, defaultdict(list)
    for path, cameras in runs:
        network = load_network(path)
        for camera in cameras:
            if camera not in features:
                images, is_live = read_domain_sample(root / camera, every)
                features[camera] = (
                    torch.stack([encode_variants(network, image) for image in images], 1),
                    is_live,
                )
            variants, is_live = features[camera]
            scores = [
                network.model.head.compute_scores(network.model.extract_exact_features(v))
                for v in variants
            ]
            accepted = dict(
                zip(
                    SHORTCUTS | NUISANCES,
                    np.array(scores) >= network.metadata.threshold,
                    strict=True,
                )
            )
            for key in SHORTCUTS:
                errors = 1 - accepted[key][is_live].mean(), accepted[key][~is_live].mean()
                rates[key].append(fmean(errors))
            for key in NUISANCES:
                rates[key].append((accepted[key] != accepted["unchanged"]).mean())
    print(
        f"| {name} | " + " | ".join(f"{fmean(values):.1%}" for values in rates.values()) + " |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--models", nargs="+", default=["starter", "safas_accurate", "safas_fast"])
    parser.add_argument("--every", type=int, default=4, help="frame stride")
    args = parser.parse_args()
    root = args.work_dir / "data"
    column_names = [*(f"HTER, {key}" for key in SHORTCUTS), *(f"flips, {key}" for key in NUISANCES)]
    print("| model | " + " | ".join(column_names) + " |\n|---|" + "--:|" * len(column_names))
    for name in args.models:
        runs = [
            (run / "final.pth", cameras) for run, cameras in read_finished_runs(args.work_dir, name)
        ]
        print_model_errors(
            name, [(name, list_domains(root))] if name == "starter" else runs, root, args.every
        )


if __name__ == "__main__":
    main()
