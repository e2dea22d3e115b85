"""The quality gate on real cameras.

    python -m benchmarks.gate CAMERAS 'RUNS/fold{}/final.pth'

It counts the live frames that are rejected, and the attacks that are called live once they have
been blurred, darkened, downscaled or recompressed. CAMERAS is as for ``benchmarks.cameras``.
Each camera is scored by the model of the fold that left it out. A pattern without ``{}`` is one
model for all. A face is detected once, before it is degraded, so the detector loses none.
"""

import argparse
import csv
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np

from benchmarks.cameras import iterate_folds
from mmsafas.deploy import FASInferencer
from mmsafas.faces.crop import Box
from mmsafas.faces.quality import get_face_rejection_reason
from mmsafas.formats.labels import parse_label_word
from mmsafas.media.images import read_image
from mmsafas.media.video import Frame


def blur_scene(fraction, image, box):
    return cv2.GaussianBlur(image, (0, 0), fraction * box.width), box


def darken_scene(factor, image, box):
    return cv2.convertScaleAbs(image, alpha=factor), box


def downscale_scene(factor, image, box):
    small = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    return small, Box(*(factor * edge for edge in box))


def recompress_scene(quality, image, box):
    data = cv2.imencode(".jpg", image[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
    return read_image(data.tobytes()), box


DEGRADATIONS = {
    "none": lambda image, box: (image, box),
    **{f"blur of {s:.1%} of the face": partial(blur_scene, s) for s in (0.005, 0.01, 0.02, 0.04)},
    **{f"brightness x{f}": partial(darken_scene, f) for f in (0.8, 0.6, 0.4, 0.1)},
    **{f"size x{f}": partial(downscale_scene, f) for f in (0.75, 0.5, 0.35, 0.25)},
    **{f"JPEG quality {q}": partial(recompress_scene, q) for q in (75, 50, 25, 10)},
}


def list_image_paths(camera, live, count):
    """Return `count` evenly spaced live frames or attacks from a camera's list."""
    with (camera / "list.csv").open(newline="") as file:
        paths = [
            camera / r["path"] for r in csv.DictReader(file) if parse_label_word(r["label"]) == live
        ]
    count = min(count or len(paths), len(paths))
    return [paths[index * len(paths) // count] for index in range(count)]


def detect_faces(inferencer, paths):
    for image in map(read_image, paths):
        sample = inferencer.create_preprocessor().preprocess_frame(Frame(0, image))
        yield image, sample.faces[0] if sample.faces else None


def measure_attack_outcomes(inferencer, image, box):
    """Return for each degradation: live without the gate, live with it, and rejected."""
    if box is None:
        return np.zeros((len(DEGRADATIONS), 3))
    preprocessor = inferencer.create_preprocessor()
    variants = [degrade(image, box) for degrade in DEGRADATIONS.values()]
    views = [
        preprocessor.preprocess_faces(Frame(0, frame), [face]).views for frame, face in variants
    ]
    live = np.array(inferencer.score_views(views)) >= inferencer.network.metadata.threshold
    rejected = np.array([get_face_rejection_reason(*variant) is not None for variant in variants])
    return np.stack([live, live & ~rejected, rejected], axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cameras", type=Path)
    parser.add_argument("models", help="a model, with {} for the number of the fold")
    parser.add_argument("--live", type=int, metavar="N", help="live frames a camera (default: all)")
    parser.add_argument("--attacks", type=int, metavar="N", help="attacks a camera (default: all)")
    parser.add_argument("--detector", choices=["mtcnn", "yunet"])
    args = parser.parse_args()
    cameras = sorted(path.parent.name for path in args.cameras.glob("*/list.csv"))
    reasons, outcomes = defaultdict(list), {}
    for fold, (_, test_cameras) in enumerate(iterate_folds(cameras)):
        model = args.models.format(fold)
        inferencer = FASInferencer(model, detector=args.detector, quality_gate=False)
        for camera in test_cameras:
            directory = args.cameras / camera
            live = detect_faces(inferencer, list_image_paths(directory, True, args.live))
            reasons[camera] = [get_face_rejection_reason(image, box) for image, box in live if box]
            attacks = detect_faces(inferencer, list_image_paths(directory, False, args.attacks))
            outcomes[camera] = np.mean(
                [measure_attack_outcomes(inferencer, *a) for a in attacks], axis=0
            )

    all_reasons = [reason for camera_reasons in reasons.values() for reason in camera_reasons]
    worst = max(fmean(map(bool, camera_reasons)) for camera_reasons in reasons.values())
    print(
        f"{fmean(map(bool, all_reasons)):.2%} of {len(all_reasons)} live faces are rejected", end=""
    )
    print(f"; {worst:.1%} on the worst camera")
    for reason, count in Counter(filter(None, all_reasons)).most_common():
        print(f"{count:5d}  {reason}")
    print("\n| attacks, degraded by | live, no gate | live, with gate | rise | rejected |")
    print("|---|--:|--:|--:|--:|")
    means = np.mean(list(outcomes.values()), axis=0)
    for name, (ungated, gated, rejected) in zip(DEGRADATIONS, means, strict=True):
        rise = 100 * (gated - means[0, 1])
        print(f"| {name} | {ungated:.1%} | {gated:.1%} | {rise:+.1f} | {rejected:.0%} |")


if __name__ == "__main__":
    main()
