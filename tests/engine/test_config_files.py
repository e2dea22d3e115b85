"""A config file's setting either takes effect, up to the deployed model, or is rejected."""

import json

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from mmsafas import engine
from mmsafas.config.loading import load_config
from mmsafas.deploy import FASInferencer
from mmsafas.errors import UserError
from mmsafas.formats.manifest import read_manifest
from mmsafas.formats.score_files import read_scores
from tests.support import REPOSITORY, TINY, load_tiny_config, to_cfg_options


@pytest.fixture
def write_child_config(tmp_path):
    def write_config(text):
        base = str(REPOSITORY / "configs/safas_ocim.py")
        (tmp_path / "child.py").write_text(f"_base_ = [{base!r}]\n{text}\n")
        return tmp_path / "child.py"

    return write_config


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("protocl = 'OMI_C'", "no setting 'protocl'; did you mean protocol?"),
        ("max_epochs = 3", "no setting 'max_epochs'"),
        ("train_pipeline = [dict(type='RandomFlip')]", "no setting 'train_pipeline'"),
    ],
)
def test_config_unused_key_raises(cli, write_child_config, root, tmp_path, line, message):
    assert message in cli("train", write_child_config(line), "--data-root", root, fails=True)
    cfg = Config.fromfile(write_child_config(line))
    cfg.merge_from_dict(TINY | {"data_root": str(root), "work_dir": str(tmp_path)})
    with pytest.raises(UserError, match=message):
        Runner.from_cfg(cfg).train()


def test_config_helper_variable_is_accepted_but_not_overridable(write_child_config):
    path = write_child_config(
        "rate = 0.02\n_note = 'unused'\noptim_wrapper = dict(optimizer=dict(lr=rate))"
    )
    assert load_config(path).optim_wrapper.optimizer.lr == 0.02
    with pytest.raises(UserError, match="no setting 'rate'"):  # it would change nothing
        load_config(path, options={"rate": 0.5})


def test_saved_config_with_helper_variables_loads(write_child_config, root, tmp_path):
    text = (
        "degrees = 10\npipeline = [dict(type='mmsafas.RandomViews', degrees=degrees)]\n"
        "train_dataloader = dict(dataset=dict(pipeline=pipeline))"
    )
    cfg = Config.fromfile(write_child_config(text))
    cfg.merge_from_dict(TINY | {"data_root": str(root), "work_dir": str(tmp_path / "run")})
    Runner.from_cfg(cfg)
    reloaded = load_config(tmp_path / "run/child.py")
    assert reloaded.train_dataloader.dataset.pipeline[0]["degrees"] == 10


def test_auto_scale_lr_scales_with_batch_size(cli, root, tmp_path):
    paths = ("--data-root", root, "--work-dir", tmp_path)
    cli("train", "safas_ocim", *paths, "--auto-scale-lr", *to_cfg_options(TINY))
    rate = torch.load(tmp_path / "epoch_2.pth")["optimizer"]["param_groups"][0]["lr"]
    assert rate == pytest.approx(5e-3 * TINY["train_dataloader.batch_size"] / 96)


def test_changed_test_view_applies_to_inference_and_bundle(cli, root, tmp_path):
    options = {"test_dataloader.dataset.pipeline.0.area": 0.3, "eval_frames": None}
    result = engine.train(load_tiny_config(root, tmp_path, options))
    tested = read_scores(tmp_path / f"scores/epoch_{result['epoch']:04d}_target.csv").score[0]
    cli("export", tmp_path / "final.pth", "--out", tmp_path / "bundle")
    assert json.loads((tmp_path / "bundle/card.json").read_text())["test_area"] == 0.3
    crops = [root / path for path in read_manifest(root / "sim_m").list_crop_paths(0)]
    for model in ("final.pth", "bundle"):
        predictions = FASInferencer(tmp_path / model, quality_gate=False)(crops, cropped=True)
        assert np.mean([prediction["live_score"] for prediction in predictions]) == pytest.approx(
            tested, abs=1e-5
        )


def test_custom_test_step_prevents_deployment(cli, root, tmp_path):
    steps = [dict(type="RandomFlip", prob=1.0), dict(type="mmsafas.CenterView")]
    engine.train(load_tiny_config(root, tmp_path, {"test_dataloader.dataset.pipeline": steps}))
    final, crop = tmp_path / "final.pth", next(root.glob("sim_m/crops/*"))
    for command in (
        ("infer", final, crop, "--cropped"),
        ("export", final, "--out", tmp_path / "b"),
    ):
        assert "RandomFlip" in cli(*command, fails=True)
    unchanged = ("--data-root", root, *to_cfg_options(TINY))
    assert "the test pipeline" in cli("test", "safas_ocim", final, *unchanged, fails=True)
