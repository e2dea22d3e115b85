"""Helpers that several test modules share."""

import io
import json
import subprocess
import sys
import time
from copy import replace
from pathlib import Path
from uuid import uuid4

import cv2
import numpy as np
import pytest
import torch
from mmengine.runner import Runner
from PIL import Image

from mmsafas.augmentation.attacks import to_bytes
from mmsafas.config.loading import load_config
from mmsafas.deploy import FASInferencer
from mmsafas.prepare.synth.drawing import draw_face

REPOSITORY = Path(__file__).resolve().parents[1]
SHARED = REPOSITORY.parent / "shared" / "data"
MMSAFAS = [sys.executable, "-m", "mmsafas"]

#: Options that reduce any config's run to a fraction of a second.
TINY = {
    "model.backbone.model_name": "test_resnet",
    "model.backbone.pretrained": False,
    "model.input_size": 32,
    "train_dataloader.batch_size": 18,
    "train_cfg.max_epochs": 2,
    "eval_frames": 2,
}
#: The extra options of the run that the fixture ``finished`` holds.
PROJECTING = {"train_cfg.max_epochs": 4, "default_hooks.pgirm.start_epoch": 1}


class Payload:
    """Creates a file if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def require_shared_data(relative):
    """Return the path of third-party test data, or skip the test if it is absent."""
    if not (SHARED / relative).exists():
        pytest.skip(f"the third-party test data {relative} is absent")
    return SHARED / relative


def read_reference(name):
    """Read numbers that the SA-FAS authors' released code produced."""
    return json.loads((REPOSITORY / "tests" / "reference" / f"{name}.json").read_text())


def load_tiny_config(root, work_dir, options=None, config="safas_ocim", **settings):
    return load_config(
        config, data_root=root, work_dir=work_dir, options=TINY | (options or {}), **settings
    )


def to_cfg_options(options):
    return ["--cfg-options", *(f"{key}={value}" for key, value in options.items())]


def build_upstream_runner(root, work_dir, options=None, **settings):
    # Runners of one name that start within a second would share their log and their messages.
    options = {"experiment_name": uuid4().hex} | (options or {})
    return Runner.from_cfg(load_tiny_config(root, work_dir, options, **settings))


#: mmpretrain's ResNet, reduced to one stage of 8 channels.
UPSTREAM_BACKBONE = dict(
    type="ResNet",
    depth=18,
    stem_channels=8,
    base_channels=8,
    num_stages=1,
    strides=(1,),
    dilations=(1,),
    out_indices=(0,),
)


def make_upstream_classifier(*necks, head=None):
    """Return the config of an mmpretrain classifier with the provided `necks` and `head`."""
    return dict(
        type="ImageClassifier",
        data_preprocessor=dict(mean=[128] * 3, std=[64] * 3, to_rgb=True),
        backbone=UPSTREAM_BACKBONE,
        neck=[dict(type="GlobalAveragePooling"), *necks],
        head=head or dict(type="LinearClsHead", num_classes=2, in_channels=8),
    )


def read_weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_weights(first, second):
    torch.testing.assert_close(read_weights(first), read_weights(second), rtol=0, atol=0)


def run(*command, **options):
    completed = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert completed.returncode == 0, completed.stdout[-2000:] + completed.stderr[-4000:]
    return completed.stdout


def kill_when(command, condition):
    """Start a process, and SIGKILL it alone as soon as ``condition()`` holds."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        deadline = time.monotonic() + 240
        while not condition():
            assert process.poll() is None, "the process ended before it could be killed"
            assert time.monotonic() < deadline
            time.sleep(0.001)
        process.kill()


def draw_portrait(seed=0, side=384):
    """Draw a face that both detectors find, about half of `side` wide."""
    face = to_bytes(draw_face(np.random.default_rng(seed)))
    return cv2.resize(face, (side, side), interpolation=cv2.INTER_AREA)


def compose_frame(*placements, size=(640, 480)):
    """Return an RGB frame with each `(portrait, left, top)` pasted in."""
    frame = np.full((size[1], size[0], 3), (96, 112, 128), np.uint8)
    for face, left, top in placements:
        frame[top : top + len(face), left : left + len(face)] = face
    return frame


def write_image(path, rgb):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), rgb[..., ::-1])[1].tobytes())
    return path


def write_video(path, frames, codec=None, turn=0):
    """Write RGB `frames`, stored rotated by `turn` degrees with metadata that undoes it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [np.ascontiguousarray(np.rot90(frame, turn // 90)[..., ::-1]) for frame in frames]
    codec = codec or ("MJPG" if path.suffix.lower() == ".avi" else "mp4v")
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 25, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    if turn:
        cos, sin = (round(f(np.radians(turn))) << 16 for f in (np.cos, np.sin))
        matrix = np.array([cos, sin, 0, -sin, cos, 0, 0, 0, 1 << 30], ">i4").tobytes()
        data = path.read_bytes()
        start = data.rindex(b"tkhd") + 44  # the track header's display matrix
        path.write_bytes(data[:start] + matrix + data[start + 36 :])
    return path


def draw_moving_face(seed=0, frames=11, size=(320, 240)):
    face = draw_portrait(seed, min(size) * 2 // 3)
    return [compose_frame((face, 10 + 2 * n, 20), size=size) for n in range(frames)]


def encode_image_variants(rgb):
    """Return the bytes and expected RGB pixels of each common image encoding."""

    def encode_image(image, image_format, **options):
        file = io.BytesIO()
        image.save(file, image_format, **options)
        return file.getvalue()

    pil_image, exif, best = Image.fromarray(rgb), Image.Exif(), dict(quality=100, subsampling=0)
    exif[0x0112] = 6  # displayed rotated clockwise
    gray = pil_image.convert("L")
    return {
        "exif": (encode_image(pil_image.rotate(90, expand=True), "JPEG", exif=exif, **best), rgb),
        "greyscale": (encode_image(gray, "PNG"), np.asarray(gray.convert("RGB"))),
        "rgba": (encode_image(pil_image.convert("RGBA"), "PNG"), rgb),
        "cmyk": (encode_image(pil_image.convert("CMYK"), "JPEG", **best), rgb),
        "16-bit": (cv2.imencode(".png", rgb[..., ::-1] * np.uint16(257))[1].tobytes(), rgb),
    }


def build_color_inferencer(model, monkeypatch):
    """Build an inferencer that predicts live if a face has more red than blue."""
    inferencer = FASInferencer(model)
    inferencer.network.metadata = replace(inferencer.network.metadata, threshold=0.5)

    def compute_logits(views):
        red, _, blue = views[0].mean((1, 2)).T
        return 9 * np.sign(red - blue)[:, None]

    monkeypatch.setattr(inferencer.network, "compute_logits", compute_logits)
    return inferencer
