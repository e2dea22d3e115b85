"""Preparation on one core, against default MTCNN on whole frames; and indexing at scale."""

import json
import os
import statistics
import sys

import cv2
import numpy as np

from benchmarks import fixtures
from benchmarks.harness import MMSAFAS, measure_process, measure_seconds, pin_to_one_core, print_row
from benchmarks.mtcnn import load_default_mtcnn
from mmsafas.datasets import FASDataset
from mmsafas.faces.clip import crop_frames, read_frames
from mmsafas.faces.crop import Box, crop_face
from mmsafas.faces.detection import load_detector
from mmsafas.faces.tracking import FaceTracker
from mmsafas.formats.manifest import (
    Clip,
    compute_data_fingerprint,
    write_domain_metadata,
    write_manifest,
)
from mmsafas.formats.metadata import CropRule, DomainMetadata
from mmsafas.prepare.domain import prepare_domain
from mmsafas.prepare.image_files import get_crop_prefix


def run_suite(directory, args):
    faces = fixtures.load_portraits(args, 6)
    cases = (
        ("640x480", (640, 480), "mp4", 6),
        ("1080x1920", (1080, 1920), "mp4", 3),
        ("1080x1920", (1080, 1920), "avi", 2),
    )
    for name, size, suffix, clips in cases:
        for index, face in enumerate(faces[:clips]):
            write_video(directory / f"{name}{suffix}/live/{index}.{suffix}", face, size, 100)
        compare_extraction(
            directory / f"{name}{suffix}",
            f"{name} selfies, {'MPEG-4' if suffix == 'mp4' else 'Motion JPEG'}",
        )
    if args.videos:
        (directory / "real").mkdir()
        (directory / "real/live").symlink_to(args.videos.absolute())
        compare_extraction(directory / "real", "the provided videos")
    for frames in (250, 5000):
        source = write_video(
            directory / f"length{frames}/live/a.mp4", faces[0], (640, 480), frames
        ).parents[1]
        time, memory = measure_process(
            *MMSAFAS, "prepare", "folder", source, "--out", f"{source}_out", "--max-frames", 9999
        )
        print_row(
            f"`prepare`, one video of {frames} frames",
            None,
            time,
            "s",
            f"whole process; {memory:.0f} MB",
        )
    measure_indexing(directory / "celeba")


def write_video(path, portrait, size, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    codec = cv2.VideoWriter_fourcc(*("mp4v" if path.suffix == ".mp4" else "MJPG"))
    writer, rng = cv2.VideoWriter(str(path), codec, 25, size), np.random.default_rng(0)
    for index in range(frames):
        sway = 0.06 * min(size) * np.sin(index / 12)
        writer.write(fixtures.add_noise(fixtures.make_selfie(portrait, size, sway), rng))
    writer.release()
    return path


def extract_baseline_crops(detector, video, out):
    """Crop every fifth frame. The other frames are skipped without conversion, as in `prepare`."""
    capture, boxes, index = (
        cv2.VideoCapture(str(video), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]),
        {},
        0,
    )
    while capture.grab():
        if index % 5 == 0:
            frame = capture.retrieve()[1]
            detected = detector.detect(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))[0]
            if detected is not None:
                boxes[index] = Box(*detected[0])
                cv2.imwrite(
                    str(out / f"{video.stem}_{index}.jpg"),
                    crop_face(CropRule(), frame, boxes[index]),
                )
        index += 1
    return boxes


def compare_extraction(source, name):
    videos = [path for path in sorted(source.glob("live/*")) if path.suffix]
    detector, rule, baseline_boxes = load_default_mtcnn(), CropRule(), {}
    (out := source.with_name(f"{source.name}_plain")).mkdir()
    with pin_to_one_core():
        for warm in (detector, load_detector("mtcnn")):
            warm.detect(cv2.VideoCapture(str(videos[0])).read()[1])
        baseline = measure_seconds(
            lambda: baseline_boxes.update(
                {v: extract_baseline_crops(detector, v, out) for v in videos}
            )
        )
        duration = measure_seconds(
            lambda: prepare_domain("folder", source, f"{source}_ours", workers=1)
        )
        tight = measure_seconds(
            lambda: prepare_domain(
                "folder", source, f"{source}_tight", surroundings=False, workers=1
            )
        )
    overlaps, lost = [], 0
    for video, boxes in baseline_boxes.items():
        crops = crop_frames(
            read_frames([video], rule, []), rule, FaceTracker(load_detector("mtcnn"))
        )
        detected = {crop.frame: crop.box for crop in crops}  # raises if the whole clip is lost
        overlaps += [
            box.compute_iou(detected[frame]) for frame, box in boxes.items() if frame in detected
        ]
        lost += len(boxes.keys() - detected.keys())
    frames = len(overlaps) + lost
    notes = f"a crop; median IoU {statistics.median(overlaps):.2f}; {lost} of {frames} frames lost"
    print_row(f"prepare, {name}", 1000 * baseline / frames, 1000 * duration / frames, "ms", notes)
    print_row(
        "the same, `--no-surroundings`", 1000 * baseline / frames, 1000 * tight / frames, "ms"
    )


def measure_indexing(source, count=600_000):
    """Index a tree like CelebA-Spoof's: 60 images and box files per subject, 44 labels."""
    labels, clips, domain = {}, [], source.with_name("root") / "celeba"
    for shard in range(256):
        (domain / f"crops/{shard:02x}").mkdir(parents=True)
    for index in range(count):
        subject, live = index // 60, index % 3 == 0
        stem = f"Data/train/{subject}/{'live' if live else 'spoof'}/{index:06d}"
        labels[f"{stem}.jpg"] = [0] * 40 + [0 if live else 1 + index % 10, 1, 1, int(not live)]
        clips.append(
            Clip(
                f"{stem}.jpg", live, "train", str(subject), "", get_crop_prefix(stem), "000000.jpg"
            )
        )
        if index % 60 < 2:
            (source / stem).parent.mkdir(parents=True)
        for path in (
            f"{source}/{stem}.jpg",
            f"{source}/{stem}_BB.txt",
            f"{domain}/{clips[-1].crops}000000.jpg",
        ):
            os.close(os.open(path, os.O_CREAT))
    (source / "metas/intra_test").mkdir(parents=True)
    (source / "metas/intra_test/train_label.json").write_text(json.dumps(labels))
    write_manifest(domain, clips)
    metadata = DomainMetadata(
        layout="celeba_spoof", crop_rule=CropRule(), cropped=True, simulated=True
    )
    write_domain_metadata(domain, metadata)
    del labels, clips
    time, memory = measure_process(
        sys.executable, "-m", "mmsafas", "prepare", "celeba_spoof", source, "--list"
    )
    print_row(
        f"`prepare --list`, {count:,} images", None, time, "s", f"whole process; {memory:.0f} MB"
    )
    opening = measure_seconds(lambda: FASDataset(domain.parent, ["celeba"]))
    print_row(
        f"opening `FASDataset`, {count:,} images",
        None,
        opening,
        "s",
        "checks that every crop is there",
    )
    for use, notes in (("first", "reads every crop; these are empty"), ("later", "cached digests")):
        duration = measure_seconds(lambda: compute_data_fingerprint(domain.parent))
        print_row(f"the {use} fingerprint, {count:,} images", None, duration, "s", notes)
