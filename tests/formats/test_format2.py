"""Files that commit 66944e4 wrote, from drawn faces. expected.json has the results that it gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mmsafas import engine
from mmsafas.deploy import FASInferencer
from mmsafas.formats.score_files import read_scores

STORED = Path(__file__).with_name("format2")
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize(
    ("model", "checkpoint"),
    [
        ("calibrated.pth", "calibrated.pth"),
        ("bundle", "calibrated.pth"),
        ("wide_calibrated.pth", "wide_calibrated.pth"),
    ],
)
def test_format2_model_gives_stored_scores_and_threshold(model, checkpoint):
    expected = EXPECTED[checkpoint]
    inferencer = FASInferencer(STORED / model, detector="mtcnn", quality_gate=False)
    results = inferencer([STORED / image for image in expected["scores"]])
    scores = [result["live_score"] for result in results]
    assert scores == pytest.approx(list(expected["scores"].values()), abs=1e-5)
    assert results[0]["threshold"] == expected["threshold"]


def test_format2_domain_with_context_images_gives_stored_scores(cli, tmp_path):
    model, domain, scores = STORED / "calibrated.pth", STORED / "data/door", tmp_path / "new.csv"
    cli("evaluate", model, domain, "--no-quality-gate", "--scores", scores)
    actual, expected = read_scores(scores), read_scores(STORED / "scores.csv")
    np.testing.assert_allclose(actual.score, expected.score, atol=1e-5)
    assert actual.key.tolist() == expected.key.tolist()


def test_format2_score_file_gives_stored_metrics(cli):
    metrics = json.loads(cli("metrics", STORED / "scores.csv", "--json").out)
    assert {key: metrics[key] for key in EXPECTED["metrics"]} == pytest.approx(EXPECTED["metrics"])


def test_format2_run_resumes_from_its_saved_config(tmp_path, empty_cache):
    work_dir = shutil.copytree(STORED / "run", tmp_path / "run")
    config = (work_dir / "config.txt").rename(work_dir / "config.py")
    options = {"train_cfg.max_epochs": 31}
    result = engine.train(
        config, data_root=STORED / "data", work_dir=work_dir, options=options, resume=True
    )
    assert [step["epoch"] for step in result["history"]] == [30, 31]
