"""Fit the head of starter_accurate to simulated attacks.

    python -m benchmarks.generated_starter --photos DIR... --studio DIR --backgrounds DIR --out FILE

Every input is a directory of live, openly licensed JPEG files. The studio portraits have a plain
background, which is replaced with one of the backgrounds. No real attack is used.

One hyperplane detects paper masks, and the other prints and screens. A face must pass both.
"""

import argparse
import json
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mmsafas.augmentation.conditions import apply_random_conditions
from mmsafas.augmentation.scene_attacks import SCENE_ATTACKS
from mmsafas.augmentation.scenes import sample_scene_views
from mmsafas.config.loading import load_config
from mmsafas.faces.context import ContextImage, crop_context_image
from mmsafas.faces.crop import Box
from mmsafas.faces.detection import load_detector
from mmsafas.faces.search import find_faces
from mmsafas.formats.checkpoint import to_primitives
from mmsafas.registry import MODELS

CREDIT = (
    "Fitted to scenes simulated from the Face Research Lab London Set (DeBruine and Jones, 2017, "
    "CC BY 4.0), Intel's sample-videos (CC BY 4.0), SFHQ-T2I (David Beniaguev, MIT), portraits by "
    "the US Government Publishing Office (public domain) and Poly Haven's panoramas (CC0)."
)
FRAME_SIZE = (640, 480)
TYPE_PROBABILITIES = {
    **{"live": 0.42, "paper_mask": 0.22, "cutout": 0.08, "device_replay": 0.12},
    **{"screen_recapture": 0.1, "print_recapture": 0.06},
}
COMPOSITE_PROBABILITY = 0.25
L2_PENALTY = 1000
#: The weight of each MiniFASNet logit in the hyperplane for prints and screens. They miss masks.
PRIOR_WEIGHT = 0.2


def make_model_config():
    config = to_primitives(load_config("safas_accurate").model) | {"neck": None, "num_domains": 2}
    config["backbone"] |= {"adapter": None, "standardise": False}
    encoder = config["backbone"]["branches"]["scene"]
    encoder |= {"blocks": None, "class_and_mean": False, "pooled_blocks": [10, 12]}
    return config | {"head": {"type": "mmsafas.MultiHyperplaneHead", "average": "softmin"}}


@cache
def build_model():
    return MODELS.build(make_model_config()).eval()


def sample_photo(paths, rng):
    """Return a random photo with a face that leaves room for a context crop."""
    while True:
        image = cv2.imread(paths[rng.integers(len(paths))])
        faces = find_faces(load_detector("yunet"), cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
        if faces and faces[0].area ** 0.5 < 0.72 * min(image.shape[:2]):
            return ContextImage(image, faces[0])


def segment_portrait(image):
    """Return the float32 foreground mask of a portrait on a plain background."""
    mask = np.zeros((image.shape[0] + 2, image.shape[1] + 2), np.uint8)
    for x in (2, image.shape[1] - 3):
        cv2.floodFill(cv2.GaussianBlur(image, (0, 0), 1), mask, (x, 2), 0, (1,) * 3, (1,) * 3)
    foreground = cv2.erode(1 - mask[1:-1, 1:-1], None, iterations=2)
    return cv2.GaussianBlur(foreground.astype(np.float32), (0, 0), 1.5)


def sample_background(paths, rng):
    image = cv2.imread(paths[rng.integers(len(paths))])
    height = int(min(len(image), 0.75 * image.shape[1]) * rng.uniform(0.6, 1))
    width = height * 4 // 3
    left, top = rng.integers(image.shape[1] - width + 1), rng.integers(len(image) - height + 1)
    window = image[top : top + height, left : left + width]
    return cv2.resize(window, FRAME_SIZE, interpolation=cv2.INTER_CUBIC)


def compose_selfie(portrait, background, rng):
    """Paste a studio portrait into ``background``, with its shoulders at the bottom edge."""
    (image, face), size = portrait, rng.uniform(130, 240)
    scale = size / face.area**0.5
    x, y = rng.uniform(240, 400), FRAME_SIZE[1] + 25 - (len(image) - face.center[1]) * scale
    matrix = cv2.getRotationMatrix2D(face.center, rng.uniform(-6, 6), scale)
    matrix[:, 2] += np.subtract((x, y), face.center)
    subject, alpha = (
        cv2.warpAffine(layer, matrix, FRAME_SIZE, borderMode=cv2.BORDER_REPLICATE)
        for layer in (image, segment_portrait(image))
    )
    light = cv2.resize(rng.uniform(0.6, 1.15, (2, 3)), FRAME_SIZE, interpolation=cv2.INTER_CUBIC)
    tint = (background.mean((0, 1)) / background.mean()) ** 0.4
    subject = cv2.convertScaleAbs(subject * light[..., None] * tint)
    box = Box(x - size / 2, y - size / 2, x + size / 2, y + size / 2)
    return ContextImage(cv2.blendLinear(subject, background, alpha, 1 - alpha), box)


@torch.inference_mode()
def encode_sample(photo_groups, studio, backgrounds, seed):
    """Return a random scene's type, whether it is a composite, and its DINOv2 features."""
    rng, model = np.random.default_rng(seed), build_model()
    scene_type = rng.choice(list(TYPE_PROBABILITIES), p=list(TYPE_PROBABILITIES.values()))
    if is_composite := scene_type != "paper_mask" and rng.random() < COMPOSITE_PROBABILITY:
        scene = compose_selfie(sample_photo(studio, rng), sample_background(backgrounds, rng), rng)
    else:
        scene = crop_context_image(
            *sample_photo(photo_groups[rng.integers(len(photo_groups))], rng)
        )
    if scene_type != "live":
        scene = SCENE_ATTACKS[scene_type](scene, rng)
    scene = apply_random_conditions(scene, rng)
    (view,) = sample_scene_views(model.views[-1:], None, scene, rng, narrow=0.35, degrade=0.5)
    images = model.data_preprocessor.convert_views([view[None]])
    return scene_type, is_composite, model.backbone.encoders["scene"](images)[0].numpy()


def fit_hyperplane(features, is_live):
    """Return the weights and the bias of a class-balanced logistic regression."""
    regression = LogisticRegression(alpha=L2_PENALTY, max_iter=500, class_weight="balanced")
    scaler = make_pipeline(StandardScaler(), regression).fit(features, is_live)[0]
    weights = regression.coef_[0] / scaler.scale_
    return weights, regression.intercept_[0] - weights @ scaler.mean_


def fit_head(types, is_composite, features):
    """Return the head's state. The last two channels of its input are MiniFASNet's logits."""
    is_live, is_mask = types == "live", types == "paper_mask"
    # A pasted portrait resembles a cut-out, so the hyperplane for masks must not see one as live.
    subsets = {0: is_mask | (is_live & ~is_composite), PRIOR_WEIGHT: ~is_mask}
    head = {"planes": [], "biases": []}
    for prior_weight, rows in subsets.items():
        weights, bias = fit_hyperplane(features[rows], is_live[rows])
        head["planes"].append([*weights.astype(float).round(6).tolist(), *[prior_weight] * 2])
        # Each regression assumes as many attacks as live faces, but covers half of the attacks.
        head["biases"].append(round(float(bias + np.log(2)), 6))
    return head


def list_photos(directory):
    return sorted(map(str, directory.rglob("*.jpg")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, nargs="+", required=True, help="drawn equally often")
    for name in ("--studio", "--backgrounds", "--out"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--scenes", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--features", type=Path, help="an .npz file that caches the features")
    args = parser.parse_args()
    if args.features and args.features.exists():
        columns = list(np.load(args.features).values())
    else:
        groups = list(map(list_photos, args.photos))
        paths = groups, list_photos(args.studio), list_photos(args.backgrounds)
        jobs = (delayed(encode_sample)(*paths, [args.seed, n]) for n in range(args.scenes))
        columns = list(map(np.array, zip(*Parallel(-1)(jobs), strict=True)))
        if args.features:
            np.savez(args.features, *columns)
    content = {"credit": CREDIT, "model": make_model_config(), "head": fit_head(*columns)}
    args.out.write_text(json.dumps(content) + "\n")


if __name__ == "__main__":
    from benchmarks import generated_starter  # so that the workers can import encode_sample

    generated_starter.main()
