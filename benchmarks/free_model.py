"""Bundles against the free model, on one core.

    python -m benchmarks.free_model PHOTOS BUNDLE...

The baseline is MiniFASNet's two eager networks, loaded once, behind a detector as quick as its own:
OpenCV's YuNet on the 221x166 pixels that its makers' detector sees. It has no quality gate.
PHOTOS is a directory with JPEGs of faces. Each becomes a 640x480 photo. The first few also become
12-megapixel ones, with a sensor's noise, and the first a ten-second video.
"""

import argparse
import io
import time
from pathlib import Path
from statistics import median

import av
import cv2
import numpy as np
import torch

from benchmarks.harness import pin_to_one_core, print_header, print_row
from benchmarks.media import encode_photo, encode_video
from mmsafas.deploy import FASInferencer, LiveJudge
from mmsafas.faces.context import compute_context_window
from mmsafas.faces.crop import Box
from mmsafas.faces.detection import require_yunet_weights
from mmsafas.media.images import read_image
from mmsafas.models.starter_weights import RELEASES, fetch_released_file, read_minifasnet
from mmsafas.nn import MiniFASNet

RATE, FRAMES = 30, 300


class FreeModel:
    def __init__(self):
        self.networks = {}
        for variant, release in RELEASES.items():
            self.networks[release.context] = network = MiniFASNet(variant).eval()
            network.load_state_dict(read_minifasnet(fetch_released_file(variant)))
        self.detector = cv2.FaceDetectorYN.create(str(require_yunet_weights()), "", (221, 166), 0.6)

    @torch.inference_mode()
    def predict_frame(self, bgr):
        height, width = bgr.shape[:2]
        faces = self.detector.detect(cv2.resize(bgr, (221, 166)))[1]
        if faces is None:
            return None
        x, y, w, h = faces[0, :4].tolist()
        box, probabilities = Box(x, y, x + w, y + h).scale_by(width / 221), 0
        for context, network in self.networks.items():
            left, top, right, bottom = compute_context_window(box, context, width, height)
            view = torch.from_numpy(cv2.resize(bgr[top:bottom, left:right], (80, 80)))
            probabilities += network(view.permute(2, 0, 1)[None].float()).softmax(1)
        return probabilities.argmax().item() == 1

    def predict_photo(self, jpeg):
        return self.predict_frame(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR))

    def predict_video(self, video):
        return [self.predict_frame(bgr) for bgr in decode_frames(video, "bgr24")]


def decode_frames(video, pixel_format):
    with av.open(io.BytesIO(video)) as container:
        container.streams.video[0].cctx.thread_count = 1
        reformatter = av.video.reformatter.VideoReformatter()
        for frame in container.decode(video=0):
            yield reformatter.reformat(frame, format=pixel_format, threads=1).to_ndarray()


def pad_to_4_by_3(image):
    """Pad `image` to 4:3, so that resizing keeps the face's aspect ratio."""
    height, width = image.shape[:2]
    rows, columns = max(0, width * 3 // 4 - height) // 2, max(0, height * 4 // 3 - width) // 2
    return cv2.copyMakeBorder(image, rows, rows, columns, columns, cv2.BORDER_REPLICATE)


def generate_inputs(directory, count):
    paths = sorted(directory.rglob("*.jpg"))
    images = [pad_to_4_by_3(read_image(path)) for path in paths[:: max(1, len(paths) // count)]]
    small = [cv2.resize(image, (640, 480), interpolation=cv2.INTER_AREA) for image in images]
    noise = np.random.default_rng(0).integers(0, 8, (3024, 4032, 1), np.uint8).repeat(3, axis=2)
    large = [cv2.add(cv2.resize(image, (4032, 3024)), noise) for image in images[:4]]
    frames = [np.roll(small[0], round(30 * np.sin(n / 20)), axis=1) for n in range(FRAMES)]
    return (
        [encode_photo(image, "JPEG", quality=90) for image in small],
        [encode_photo(image, "JPEG", quality=90) for image in large],
        encode_video(frames, adjust=lambda stream: setattr(stream.codec_context, "gop_size", RATE)),
    )


def make_live_predictor(inferencer, rate):
    def predict_frames(video):
        judge = LiveJudge(inferencer, rate=rate)
        return [judge.update(rgb, n / RATE) for n, rgb in enumerate(decode_frames(video, "rgb24"))]

    return predict_frames


def measure_milliseconds(functions, inputs, rounds):
    """Return each function's median CPU time per input, over interleaved rounds."""

    def measure_function(work):
        start = time.process_time()
        for item in inputs:
            work(item)
        return 1000 * (time.process_time() - start) / len(inputs)

    return list(
        map(median, zip(*([*map(measure_function, functions)] for _ in range(rounds)), strict=True))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=60, help="about how many photos to take")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    small, large, video = generate_inputs(args.photos, args.count)
    print_header()
    with pin_to_one_core():
        free_model, inferencers = FreeModel(), [FASInferencer(bundle) for bundle in args.bundles]

        def compare_bundles(work, inputs, functions, notes):
            baseline, *durations = measure_milliseconds(functions, inputs, args.rounds)
            for bundle, duration, note in zip(args.bundles, durations, notes, strict=True):
                print_row(f"{work}, {bundle.name}", baseline, duration, "ms", note)

        for work, photos in (("640x480 JPEG", small), ("12-megapixel JPEG", large)):
            free_model.predict_photo(photos[0])  # warm-up; the next line warms up the bundles
            scored = [
                sum(r["live_score"] is not None for r in inferencer(photos))
                for inferencer in inferencers
            ]
            size = median(map(len, photos)) / 1000
            notes = [f"{count} of {len(photos)} scored; {size:.0f} kB" for count in scored]
            compare_bundles(work, photos, [free_model.predict_photo, *inferencers], notes)

        modes = {
            "as a file": (inferencers, "frames from its whole length; the baseline scores all"),
            "live": (
                [make_live_predictor(inferencer, 5) for inferencer in inferencers],
                "scores all frames while live, else 5 a second",
            ),
        }
        functions = [judge for group, _ in modes.values() for judge in group]
        assert all(inferencer(video)[0]["live_score"] is not None for inferencer in inferencers), (
            "no usable face"
        )
        baseline, *durations = measure_milliseconds(
            [free_model.predict_video, *functions], [video], args.rounds
        )
        names = [(mode, bundle.name) for mode in modes for bundle in args.bundles]
        for (mode, name), duration in zip(names, durations, strict=True):
            work = f"a frame of video {mode}, {name}"
            print_row(work, baseline / FRAMES, duration / FRAMES, "ms", modes[mode][1])


if __name__ == "__main__":
    main()
