"""Files that commit beff36d wrote, from drawn faces. expected.json has its results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mmsafas import engine
from mmsafas.deploy import FASInferencer
from mmsafas.errors import UserError
from mmsafas.faces.crop import Box
from mmsafas.formats.score_files import read_scores
from mmsafas.landmarks import Cascade
from mmsafas.media.images import read_image
from tests.support import load_tiny_config

STORED = Path(__file__).with_name("format1")
EXPECTED = json.loads((STORED / "expected.json").read_text())
OPTIONS = {
    "model.backbone.channels": (8, 8, 8, 8),
    "model.backbone.stem_width": 8,
    "train_dataloader.batch_size": 4,
    "optim_wrapper.optimizer.lr": 0.05,
}


@pytest.mark.parametrize("model", ["run/final.pth", "run/epoch_12.pth", "bundle"])
def test_format1_model_gives_stored_scores_and_threshold(model):
    results = FASInferencer(STORED / model, quality_gate=False)(
        [STORED / c for c in EXPECTED["crops"]], cropped=True
    )
    scores = [result["live_score"] for result in results]
    assert scores == pytest.approx(list(EXPECTED["crops"].values()), abs=1e-5)
    assert results[0]["threshold"] == EXPECTED["threshold"]


def test_format1_domain_gives_stored_scores(tmp_path):
    engine.test(load_tiny_config(STORED / "data", tmp_path, OPTIONS), STORED / "run/final.pth")
    actual, expected = (read_scores(directory / "scores.csv") for directory in (tmp_path, STORED))
    np.testing.assert_allclose(actual.score, expected.score, atol=1e-5)
    assert actual.key.tolist() == expected.key.tolist()


def test_format1_run_resume_raises(tmp_path):
    directory = shutil.copytree(STORED / "run", tmp_path / "run")
    cfg = load_tiny_config(
        STORED / "data", directory, OPTIONS | {"train_cfg.max_epochs": 13}, target="door"
    )
    with pytest.raises(UserError, match="cannot resume a run of format 1"):
        engine.train(cfg, resume=True)


def test_format1_score_file_gives_stored_metrics(cli):
    metrics = json.loads(cli("metrics", STORED / "scores.csv", "--json").out)
    assert {key: metrics[key] for key in EXPECTED["metrics"]} == pytest.approx(EXPECTED["metrics"])


def test_format1_landmark_model_gives_stored_points():
    crop = read_image(STORED / next(iter(EXPECTED["crops"])))
    predicted = Cascade.load(STORED / "landmarks.npz").predict(crop, Box(0, 0, *crop.shape[1::-1]))
    for actual, expected in zip(predicted, EXPECTED["landmarks"].values(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)
