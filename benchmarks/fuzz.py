"""Truncated and bit-flipped photos, videos and bundles.

    python -m benchmarks.fuzz BUNDLE

Every input must get a result, and every bundle must open or raise a one-line error. Anything else,
a timeout, or memory above the limit ends the process with a non-zero status.
"""

import argparse
import faulthandler
import json
import random
import resource
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from benchmarks.media import encode_photo, encode_video
from mmsafas.augmentation.attacks import to_bytes
from mmsafas.deploy import FASInferencer
from mmsafas.errors import UserError
from mmsafas.inference.backends.bundle import CARD, GRAPH
from mmsafas.prepare.synth.drawing import draw_face

CASE_TIMEOUT, MEMORY_LIMIT = 30, 3 * 2**30
PHOTOS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "JPEG2000")
VIDEOS = (
    *(("mp4", "libx264"), ("matroska", "libx264"), ("mpegts", "libx264"), ("flv", "libx264")),
    *(("webm", "libvpx"), ("avi", "mjpeg"), ("mov", "mpeg4"), ("gif", "gif")),
)
INVALID_VALUES = (
    None,
    True,
    -1,
    0,
    2,
    10**400,
    1e308,
    float("nan"),
    "",
    "../x",
    [],
    [[]],
    {},
    {"a": 1},
)


def encode_valid_files(face):
    frames = [np.roll(face, step, axis=1) for step in range(20)]
    files = {image_format: encode_photo(face, image_format) for image_format in PHOTOS}
    files["fragmented"] = encode_video(frames, movflags="frag_keyframe+empty_moov")
    return files | {
        container: encode_video(frames, container, codec) for container, codec in VIDEOS
    }


def corrupt_bytes(data, rng):
    """Truncate `data` or flip bits, half of them near an end, where the headers are."""
    if rng.random() < 0.25:
        return data[: rng.randrange(len(data))]
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 3, 10, 50))):
        span = rng.choice((min(len(data), 700), len(data)))
        data[rng.randrange(-span, span)] ^= 1 << rng.randrange(8)
    return bytes(data)


def mutate_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(INVALID_VALUES)
    key, copy = rng.choice(list(value) if isinstance(value, dict) else [0]), value.copy()
    if rng.random() < 0.15:
        del copy[key]
    else:
        copy[key] = mutate_value(value[key], rng)
    return copy


def predict_decision(inferencer, image, cropped):
    (result,) = inferencer(image, cropped=cropped)
    json.dumps(result, allow_nan=False)
    if result["decision"] == "live":
        assert 0 < result["threshold"] <= result["live_score"] <= 1, result
    return result["decision"]


def open_corrupt_bundle(bundle, copy, face, rng):
    shutil.copytree(bundle, copy, dirs_exist_ok=True)
    path = copy / rng.choice((CARD, CARD, CARD, GRAPH))
    if path.name == CARD and rng.random() < 0.6:
        path.write_text(json.dumps(mutate_value(json.loads(path.read_text()), rng)))
    else:
        path.write_bytes(corrupt_bytes(path.read_bytes(), rng))
    try:
        inferencer = FASInferencer(copy)
        predict_decision(inferencer, face, cropped=not inferencer.network.metadata.needs_context)
    except UserError as error:
        assert "\n" not in str(error), error
        return "bundle rejected"
    assert (copy / GRAPH).read_bytes() == (bundle / GRAPH).read_bytes(), "a changed graph ran"
    return "bundle opened"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first case's seed")
    parser.add_argument("--yunet", help="YuNet's weights; else a tight model takes crops")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    faulthandler.enable()
    face = cv2.resize(to_bytes(draw_face(np.random.default_rng(0))), (128, 128))
    files, outcomes, slowest = list(encode_valid_files(face).values()), Counter(), 0.0
    inferencer = FASInferencer(args.bundle, detector=args.yunet and "yunet", yunet=args.yunet)
    cropped = not (args.yunet or inferencer.network.metadata.needs_context)
    with tempfile.TemporaryDirectory() as copy:
        for seed in range(args.first, args.first + args.cases):
            rng, start = random.Random(seed), time.process_time()
            faulthandler.dump_traceback_later(CASE_TIMEOUT, exit=True)
            print(f"\rcase {seed}", end="", flush=True)
            if seed % 4:
                outcomes[
                    predict_decision(inferencer, corrupt_bytes(rng.choice(files), rng), cropped)
                ] += 1
            else:
                outcomes[open_corrupt_bundle(args.bundle, Path(copy), face, rng)] += 1
            slowest = max(slowest, time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"\n{json.dumps(outcomes)}\nslowest case {slowest:.1f} s of CPU; peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
