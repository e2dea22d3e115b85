"""Simulated attacks and capture conditions, alone and in training."""

import cv2
import numpy as np
import pytest

from mmsafas import engine
from mmsafas.augmentation.conditions import CONDITIONS
from mmsafas.augmentation.scene_attacks import SCENE_ATTACKS, simulate_paper_mask
from mmsafas.datasets import FASDataset, SimulateAttacks, SimulateConditions
from mmsafas.errors import UserError
from mmsafas.faces.context import ContextImage
from mmsafas.faces.crop import Box
from mmsafas.faces.detection import load_detector
from mmsafas.faces.search import find_faces
from tests.context_configs import load_tiny_context_config
from tests.support import compose_frame, draw_portrait, load_tiny_config

TRANSFORMS = SCENE_ATTACKS | {function.__name__: function for function in CONDITIONS}
SIMULATION = [
    {"type": "mmsafas.SimulateAttacks", "share": 0.9, "kinds": list(SCENE_ATTACKS)},
    {"type": "mmsafas.SimulateConditions"},
]


@pytest.fixture(scope="module")
def scene():
    frame = compose_frame((draw_portrait(0, 240), 120, 60), size=(480, 360))
    return ContextImage(frame[..., ::-1].copy(), find_faces(load_detector("mtcnn"), frame)[0])


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_random_geometry_is_seeded_and_keeps_input(name):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        width, height = rng.integers(24, 160, 2).tolist()
        image = rng.integers(0, 256, (height, width, 3), np.uint8)
        left, top, right, bottom = rng.uniform((-0.1, -0.1, 0.6, 0.6), (0.4, 0.4, 1.1, 1.1))
        face, original = (
            Box(left * width, top * height, right * width, bottom * height),
            image.copy(),
        )
        first, second = (
            TRANSFORMS[name](ContextImage(image, face), np.random.default_rng(seed)) for _ in "ab"
        )
        assert first.image.shape == image.shape and first.image.dtype == np.uint8
        assert np.array_equal(first.image, second.image) and first.face == second.face
        assert np.array_equal(image, original) and not np.array_equal(first.image, original)
        # A box of another shape would reveal the label.
        assert first.face.width / first.face.height == pytest.approx(face.width / face.height)


@pytest.mark.parametrize("name", SCENE_ATTACKS)
def test_attack_box_matches_detected_face(scene, name):
    overlaps = []
    for seed in range(5):
        image, face = SCENE_ATTACKS[name](scene, np.random.default_rng(seed))
        detected = find_faces(load_detector("mtcnn"), cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
        overlaps.append(max(map(face.compute_iou, detected), default=0))
    assert np.median(overlaps) > 0.65


def test_paper_mask_changes_face_and_keeps_background(scene):
    for seed in range(5):
        image = simulate_paper_mask(scene, np.random.default_rng(seed)).image
        difference = cv2.absdiff(image, scene.image)
        left, top, right, bottom = scene.face.to_pixels(image)
        assert difference[top:bottom, left:right].mean() > 3 and not difference[:, :40].any()


def test_simulate_attacks_with_crop_and_context_changes_both(scene):
    left, top, right, bottom = scene.face.to_pixels(scene.image)
    crop = scene.image[top:bottom, left:right]
    sample = {"img": scene.image, "face": scene.face, "crop": crop, "gt_label": 1}
    for name in ("print", *SCENE_ATTACKS):
        result = SimulateAttacks(0.999, [name])(sample | {"rng": np.random.default_rng(0)})
        assert result["gt_label"] == 0
        assert not any(np.array_equal(result[key], sample[key]) for key in ("img", "crop"))


@pytest.mark.parametrize("label", [0, 1])
def test_simulate_conditions_either_class_keeps_label(scene, label):
    sample = {"img": scene.image, "face": scene.face, "gt_label": label}
    results = [SimulateConditions()(sample | {"rng": np.random.default_rng(n)}) for n in range(8)]
    assert {result["gt_label"] for result in results} == {label}
    assert not all(np.array_equal(result["img"], scene.image) for result in results)


def test_simulate_conditions_in_evaluation_raises(root):
    with pytest.raises(UserError, match="SimulateConditions belongs in training"):
        FASDataset(root, target="sim_m", subset="test", pipeline=SIMULATION[1:])


@pytest.mark.parametrize(
    ("load_config", "views"),
    [(load_tiny_config, "RandomViews"), (load_tiny_context_config, "RandomScenes")],
)
def test_training_with_simulation_relabels_live_samples(
    root, tmp_path, empty_cache, load_config, views
):
    options = {"train_dataloader.dataset.pipeline": [*SIMULATION, {"type": f"mmsafas.{views}"}]}
    runner = engine.build_runner(load_config(root, tmp_path, options | {"train_cfg.max_epochs": 1}))
    runner.train()
    labels = np.concatenate([batch["gt_label"] for batch in runner.train_dataloader])
    assert (tmp_path / "final.pth").exists() and labels.mean() < 0.2
