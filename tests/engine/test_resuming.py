"""The state that ``--resume`` preserves, and the changes that it rejects."""

import shutil
from copy import replace

import pytest
import torch
from mmengine.runner import Runner

from mmsafas import engine
from mmsafas.config.loading import load_config
from mmsafas.errors import UserError
from mmsafas.inference.backends.network import load_network
from tests.support import PROJECTING, load_tiny_config


@pytest.fixture
def work_dir(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_resume_finished_run_keeps_calibration(cli, root, work_dir):
    final = work_dir / "final.pth"
    trained_threshold = load_network(final).metadata.threshold
    cli("calibrate", final, root / "sim_m", "--apcer", 0.5, "--no-quality-gate")
    calibrated = final.read_bytes()
    assert load_network(final).metadata.threshold != trained_threshold
    engine.train(load_tiny_config(root, work_dir, PROJECTING), resume=True)
    assert final.read_bytes() == calibrated


def test_resume_more_epochs_renames_calibrated_model(root, tmp_path):
    engine.train(load_tiny_config(root, tmp_path, {"holdout": 0, "train_cfg.max_epochs": 1}))
    network = load_network(tmp_path / "final.pth")
    network.save(replace(network.metadata, threshold=0.9, threshold_origin="calibration"))
    assert engine.train(load_tiny_config(root, tmp_path, {"holdout": 0}), resume=True)["epoch"] == 2
    names = ("final.pth", "calibrated_epoch_1.pth")
    assert [load_network(tmp_path / name).metadata.threshold for name in names] == [0.5, 0.9]


@pytest.mark.parametrize(
    ("change", "changed_key"),
    [
        ({"model.neck.temperature": 0.2}, "model"),
        ({"optim_wrapper.clip_grad": {"max_norm": 1}}, "optim_wrapper"),
        ({"param_scheduler.0.gamma": 0.1}, "param_scheduler"),
        ({"train_dataloader.drop_last": True}, "train_dataloader.drop_last"),
        ({"train_dataloader.sampler.shuffle": False}, "train_dataloader.sampler"),
        ({"train_dataloader.dataset.pipeline.0.degrees": 5}, "train_dataloader.dataset"),
        ({"val_dataloader.dataset.pipeline.0.area": 0.5}, "val_dataloader.dataset"),
        ({"train_cfg.val_interval": 2}, "train_cfg.val_interval"),
        ({"default_hooks.pgirm.alpha": 0.9}, "default_hooks.pgirm"),
        ({"custom_hooks": [{"type": "EMAHook"}]}, "custom_hooks"),
        ({"auto_scale_lr.enable": True}, "auto_scale_lr"),
        ({"amp": True}, "amp"),
        ({"eval_frames": 1}, "eval_frames"),
        ({"holdout": 0.3}, "holdout"),
        ({"target_splits": ["train"]}, "target_splits"),
    ],
)
def test_resume_changed_setting_raises_with_its_key(root, work_dir, change, changed_key):
    with pytest.raises(UserError, match=f"cannot resume: {changed_key} changed"):
        engine.train(load_tiny_config(root, work_dir, PROJECTING | change), resume=True)


def test_resume_changed_length_workers_or_data_path_succeeds(root, work_dir, tmp_path):
    resumable_changes = {
        "train_cfg.max_epochs": 5,
        "train_dataloader.num_workers": 1,
        "val_dataloader.batch_size": 7,
        "default_hooks.logger.interval": 1,
    }
    moved = shutil.copytree(root, tmp_path / "moved")
    result = engine.train(
        load_tiny_config(moved, work_dir, PROJECTING | resumable_changes), resume=True
    )
    assert len(result["history"]) == 5


def test_resumed_run_saves_its_training_config_and_is_not_rewound(root, finished, tmp_path):
    options = {"holdout": 0, "load_from": str(finished / "final.pth")}
    options["default_hooks.checkpoint.max_keep_ckpts"] = -1
    engine.train(load_tiny_config(root, tmp_path, options | {"train_cfg.max_epochs": 1}))
    engine.train(load_tiny_config(root, tmp_path, options), resume=True)
    saved, final = tmp_path / "safas_ocim.py", (tmp_path / "final.pth").read_bytes()
    cfg = load_config(saved)
    assert (cfg.resume, cfg.load_from) == (False, options["load_from"])
    with pytest.raises(UserError, match="already holds a run"):
        engine.train(saved)
    # As in the config that MMEngine's own tools save.
    cfg.update(resume=True, load_from=str(tmp_path / "epoch_1.pth"))
    cfg.train_cfg.max_epochs = 1
    for train in (lambda: engine.train(cfg), lambda: Runner.from_cfg(cfg).train()):
        with pytest.raises(UserError, match="has reached epoch 2"):
            train()
    assert (tmp_path / "final.pth").read_bytes() == final


def test_amp_run_with_float16_checkpoint_resumes_in_bfloat16(root, tmp_path):
    """The checkpoint is edited to what format 2 stores on a GPU without bfloat16."""
    engine.train(load_tiny_config(root, tmp_path, {"train_cfg.max_epochs": 1}), amp=True)
    checkpoint = torch.load(tmp_path / "epoch_1.pth")
    recipe = checkpoint["mmsafas_run"]["recipe"]
    del recipe["amp"]
    recipe["optim_wrapper"] |= {"type": "AmpOptimWrapper", "dtype": "float16"}
    checkpoint["optimizer"]["loss_scaler"] = torch.amp.GradScaler("cpu").state_dict()
    torch.save(checkpoint, tmp_path / "epoch_1.pth")
    assert (
        len(engine.train(load_tiny_config(root, tmp_path), amp=True, resume=True)["history"]) == 2
    )
