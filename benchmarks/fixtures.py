"""Inputs of a realistic size and texture."""

import cv2
import numpy as np

from mmsafas.augmentation.attacks import to_bytes
from mmsafas.config.loading import load_config
from mmsafas.engine import build_runner
from mmsafas.formats.manifest import Clip, write_domain_metadata, write_manifest
from mmsafas.formats.metadata import CropRule, DomainMetadata
from mmsafas.prepare.synth.drawing import draw_face

SOURCES = ["a", "b", "c"]


def load_portraits(args, count):
    """Return square BGR images in which the face is about half as wide as the image."""
    if args.faces:
        return [cv2.imread(str(path)) for path in sorted(args.faces.glob("*.jpg"))[-2 * count :: 2]]
    return [to_bytes(draw_face(np.random.default_rng(n)))[..., ::-1] for n in range(count)]


def add_noise(image, rng):
    """Add sensor noise, without which files are too small and decode too fast."""
    return cv2.add(image, rng.integers(0, 5, image.shape, np.uint8))


def make_selfie(portrait, size, shift=0):
    """Return a BGR frame in which the face's width is about 40% of the short side."""
    width, height = size
    side = min(size) * 9 // 10
    scale = side / len(portrait)
    matrix = np.array([[scale, 0, (width - side) / 2 + shift], [0, scale, (height - side) / 2]])
    return cv2.warpAffine(portrait, matrix, size, borderMode=cv2.BORDER_REPLICATE)


def write_source_domains(root, args, side, video_count, frame_count=1):
    """Write three domains of equal size to `root`, and return it."""
    for domain in SOURCES:
        write_domain(root / domain, args, side, video_count // len(SOURCES), frame_count)
    return root


def write_domain(directory, args, side, video_count, frame_count):
    """Write videos that share 16 faces' JPEG crops, encoded as the SA-FAS authors' script does."""
    rng, faces = np.random.default_rng(0), load_portraits(args, 16)
    names = " ".join(f"{frame:06d}.jpg" for frame in range(frame_count))
    metadata = DomainMetadata(layout="folder", crop_rule=CropRule(), cropped=True, simulated=True)
    write_domain_metadata(directory, metadata)
    for index, face in enumerate(faces):
        center = face[len(face) // 5 : -len(face) // 5, len(face) // 5 : -len(face) // 5]
        crop = add_noise(cv2.resize(center, (side, side), interpolation=cv2.INTER_CUBIC), rng)
        for name in names.split():
            cv2.imwrite(str(directory / f"{index}_{name}"), crop)
    clips = (
        Clip(f"video{n}", n % 4 == 0, "train", str(n // 8), "", f"{n % len(faces)}_", names)
        for n in range(video_count)
    )
    write_manifest(directory, clips)


def build_ready_runner(root, options):
    """Build the Runner of `safas_ocim` with no holdout, initialized for `run_epoch`."""
    settings = {
        "holdout": 0,
        "log_level": "WARNING",
        "model.backbone.pretrained": False,
        "default_hooks.pgirm.start_epoch": 0,
    }
    cfg = load_config(
        "safas_ocim",
        data_root=root,
        sources=SOURCES,
        work_dir=root / "run",
        options=settings | options,
    )
    runner = build_runner(cfg)
    _ = runner.train_loop
    runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    runner.param_schedulers = runner.build_param_scheduler(runner.param_schedulers)
    runner.call_hook("before_run")
    runner.call_hook("before_train")
    return runner
