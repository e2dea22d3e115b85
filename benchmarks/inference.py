"""From a 640x480 JPEG to a decision on one core, against default MTCNN and eager ResNet-18."""

import io
import sys
from copy import replace

import cv2
import numpy as np
import torch
import torchvision
from PIL import Image
from torchvision.transforms import functional as vision

from benchmarks import fixtures, plain
from benchmarks.harness import (
    MMSAFAS,
    measure_process,
    measure_seconds,
    pin_to_one_core,
    print_row,
    time_side_by_side,
)
from benchmarks.mtcnn import load_default_mtcnn
from mmsafas.deploy import FASInferencer
from mmsafas.deploy.export.exporter import export
from mmsafas.formats.checkpoint import METADATA_KEY, save_checkpoint
from mmsafas.formats.metadata import CropRule

PLAIN_SCRIPT = """
import sys, torch, torchvision
from benchmarks.mtcnn import load_default_mtcnn
from PIL import Image
from torchvision.transforms import functional as F
detector, network = load_default_mtcnn(), torchvision.models.resnet18().eval()
for path in sys.argv[1:]:
    image = Image.open(path)
    with torch.no_grad():
        crop = image.crop(tuple(detector.detect(image)[0][0]))
        network(F.to_tensor(crop.resize((256, 256)))[None])
"""


def export_untrained_model(root, name, options, detector):
    """Return a checkpoint and its bundle. Time does not depend on the values of the weights."""
    model = fixtures.build_ready_runner(root, options).model
    metadata = replace(model.metadata, crop_rule=CropRule(detector)).to_stored()
    save_checkpoint(
        root / f"{name}.pth", {"state_dict": model.state_dict(), METADATA_KEY: metadata}
    )
    export(root / f"{name}.pth", root / name)
    return root / f"{name}.pth", root / name


def run_suite(directory, args):
    root, rng = fixtures.write_source_domains(directory, args, 200, 48), np.random.default_rng(0)
    checkpoint, bundle = export_untrained_model(root, "resnet", {}, "mtcnn")
    mobile = {"model.backbone.model_name": "mobilenetv3_small_100", "model.input_size": 224}
    light = export_untrained_model(root, "mobile", mobile, "yunet")[1]
    paths = []
    for index, face in enumerate(fixtures.load_portraits(args, 20)):
        paths.append(directory / f"photo{index}.jpg")
        cv2.imwrite(str(paths[-1]), fixtures.add_noise(fixtures.make_selfie(face, (640, 480)), rng))
    photos = [path.read_bytes() for path in paths]
    models = {
        "ResNet-18 checkpoint, MTCNN": checkpoint,
        "ResNet-18 bundle, MTCNN": bundle,
        "MobileNetV3 bundle, YuNet": light,
    }
    with pin_to_one_core():
        functions = [make_predictor(FASInferencer(model), photos) for model in models.values()]
        times = time_side_by_side(make_baseline_predictor(photos), *functions, rounds=5)
    baseline, *durations = (1000 * t / len(photos) for t in times)
    for name, duration in zip(models, durations, strict=True):
        print_row(
            f"JPEG to decision, {name}", baseline, duration, "ms", "Python API, one photo a call"
        )

    for name, model in (("ResNet-18", bundle), ("MobileNetV3", light)):
        time, memory = measure_process(
            *MMSAFAS, "infer", model, root / "a/0_000000.jpg", "--cropped", rounds=3
        )
        print_row(
            f"`infer`, first answer on a crop, {name} bundle", None, time, "s", f"{memory:.0f} MB"
        )
    for inputs in (paths[:1], paths * 10):
        baseline, baseline_memory = measure_process(sys.executable, "-c", PLAIN_SCRIPT, *inputs)
        for name, model in models.items():
            time, memory = measure_process(*MMSAFAS, "infer", model, *inputs)
            print_row(
                f"`infer`, {len(inputs)} photos, {name}",
                baseline,
                time,
                "s",
                f"{memory:.0f} MB against {baseline_memory:.0f}",
            )
    inferencer = FASInferencer(light)
    large = cv2.imencode(
        ".jpg", fixtures.make_selfie(fixtures.load_portraits(args, 1)[0], (3024, 4032))
    )[1].tobytes()
    inferencer(large)
    print_row(
        "12-megapixel JPEG, MobileNetV3 bundle, YuNet",
        None,
        1000 * measure_seconds(lambda: inferencer(large)),
        "ms",
    )


def make_predictor(inferencer, photos):
    def predict_photos():
        for photo in photos:
            assert inferencer(photo)[0]["decision"] in ("live", "spoof")

    return predict_photos


def make_baseline_predictor(photos):
    detector, network = load_default_mtcnn(), torchvision.models.resnet18(num_classes=3).eval()

    @torch.no_grad()
    def predict_photos():
        for photo in photos:
            image = Image.open(io.BytesIO(photo))
            crop = vision.resize(image.crop(tuple(detector.detect(image)[0][0])), [256, 256])
            network(plain.NORMALIZE(vision.to_tensor(crop))[None]).sigmoid().mean().item()

    return predict_photos
