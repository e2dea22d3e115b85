"""Heat maps highlight the region that changed the score."""

import json

import cv2
import numpy as np
import pytest
import torch

from mmsafas.models.heat_maps import HeatMaps
from mmsafas.registry import MODELS
from tests.support import compose_frame, draw_portrait, write_image


def make_timm_config(name, size, **options):
    encoder = {"type": "mmsafas.TimmEncoder", "model_name": name, "pretrained": False}
    return encoder | {"input_size": size, **options}


BACKBONES = {
    "cnn": make_timm_config("test_resnet", 160),
    "channels last": make_timm_config(
        "swin_tiny_patch4_window7_224", 112, depths=[1], num_heads=[3]
    ),
    "class token": make_timm_config("test_vit", 96, depth=1, reg_tokens=2),
    "class token and mean": make_timm_config("test_vit", 96, depth=1, class_and_mean=True),
    "mmpretrain": {
        "type": "ResNet",
        "depth": 18,
        "num_stages": 1,
        "strides": [1],
        "dilations": [1],
        "out_indices": [0],
    },
    "frozen branches": {
        "type": "mmsafas.Branches",
        "frozen": True,
        "branches": {
            "a": make_timm_config("test_resnet", 160),
            "b": make_timm_config("test_vit", 96, depth=1),
        },
    },
}


@pytest.mark.parametrize("backbone", BACKBONES.values(), ids=BACKBONES)
def test_heat_maps_discriminative_patch_has_the_maximum(backbone):
    torch.manual_seed(0)
    head = {"type": "mmsafas.MultiHyperplaneHead"}
    model = MODELS.build(
        {"type": "mmsafas.FASClassifier", "backbone": backbone, "head": head}
    ).eval()
    unmarked = [np.full((view.size, view.size, 3), 116, np.uint8) for view in model.views]
    marked = [view.copy() for view in unmarked]
    for view in marked:
        view[: len(view) // 3, -len(view) // 3 :] = (255, 0, 0)

    def extract_features(views):
        return model.extract_exact_features(
            model.data_preprocessor.convert_views([v[None] for v in views])
        )

    with torch.no_grad():  # make the red patch the evidence for an attack
        model.head.planes[:] = extract_features(unmarked) - extract_features(marked)
    heat_maps = HeatMaps(model)
    attack_maps, live_maps = (heat_maps.compute_maps(marked, live) for live in (False, True))
    assert len(attack_maps) == len(model.views)
    for attack, live in zip(attack_maps, live_maps, strict=True):
        thirds = cv2.resize(attack, (3, 3), interpolation=cv2.INTER_AREA)
        assert np.unravel_index(thirds.argmax(), (3, 3)) == (0, 2)
        assert cv2.resize(live, (3, 3), interpolation=cv2.INTER_AREA)[0, 2] < thirds[0, 2]


def test_explain_image_matches_infer_score_and_writes_map(cli, finished, tmp_path):
    image = write_image(tmp_path / "face.png", compose_frame((draw_portrait(), 100, 40)))
    blank = write_image(tmp_path / "blank.png", compose_frame(size=(64, 48)))
    model = finished / "final.pth"
    output = cli("explain", model, image, blank, "--out", tmp_path / "maps", "--json").out
    face_result, blank_result = map(json.loads, output.splitlines())
    assert (
        face_result["live_score"]
        == json.loads(cli("infer", model, image, "--json").out)["live_score"]
    )
    assert cv2.imread(face_result["heat_map"]).shape == (284, 768, 3)
    assert (blank_result["decision"], blank_result["heat_map"]) == ("no_face", None)
