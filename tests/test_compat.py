"""A test for each patch of the mm packages. Those for tools are in test_upstream_tools.py."""

import sys
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import mmcv
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS
from mmengine.runner import Runner
from mmpretrain.structures import DataSample

from mmsafas import engine
from mmsafas.errors import UserError
from mmsafas.formats.score_files import read_scores
from mmsafas.nn import SupConLoss
from tests.support import (
    Payload,
    build_upstream_runner,
    load_tiny_config,
    make_upstream_classifier,
    read_weights,
    run,
)


def test_revert_sync_batchnorm_without_find_loader_succeeds():
    assert isinstance(revert_sync_batchnorm(torch.nn.SyncBatchNorm(3)), torch.nn.Module)


def test_load_config_mmpretrain_base_does_not_import_torch(tmp_path):
    (tmp_path / "a.py").write_text("_base_ = 'mmpretrain::_base_/models/resnet18.py'")
    script = (
        "import sys; from mmsafas.config.loading import load_config\n"
        "print(load_config('a.py').model.backbone.depth, 'torch' in sys.modules)"
    )
    assert run(sys.executable, "-c", script, cwd=tmp_path).split() == ["18", "False"]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("downloaded", [False, True])
def test_init_cfg_either_file_format_loads_without_running_code(
    tmp_path, monkeypatch, zipped, downloaded
):
    def build_backbone(**options):
        timm = dict(type="mmsafas.TimmEncoder", model_name="test_resnet", pretrained=False)
        return MODELS.build(timm | options)

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    weights = build_backbone().state_dict()
    for name, content in (("good", weights), ("bad", weights | {"x": Payload(tmp_path / "ran")})):
        torch.save(content, tmp_path / f"{name}.pth", _use_new_zipfile_serialization=zipped)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        location = f"http://127.0.0.1:{server.server_port}" if downloaded else tmp_path
        good, bad = (
            build_backbone(init_cfg=dict(type="Pretrained", checkpoint=f"{location}/{name}.pth"))
            for name in ("good", "bad")
        )
        good.init_weights()
        with pytest.raises(UserError, match="not loaded"):
            bad.init_weights()
        server.shutdown()
    torch.testing.assert_close(good.state_dict(), weights)
    assert not (tmp_path / "ran").exists()


def test_runner_from_cfg_becomes_fas_runner_only_with_mmsafas_types(root, tmp_path):
    assert type(build_upstream_runner(root, tmp_path)) is engine.FASRunner
    cfg = dict(model=make_upstream_classifier(), default_scope="mmpretrain", unused_variable=1)
    assert type(Runner.from_cfg(Config(cfg | {"work_dir": str(tmp_path)}))) is Runner


def test_upstream_checkpoint_hook_files_load_safely_and_resume(root, tmp_path):
    def build_runner(epochs, **options):
        cfg = load_tiny_config(root, tmp_path, {"train_cfg.max_epochs": epochs, **options})
        cfg.default_hooks.checkpoint = dict(type="CheckpointHook")
        cfg.experiment_name = f"stock_hook_{epochs}"
        return Runner.from_cfg(cfg)

    build_runner(1).train()
    assert torch.load(tmp_path / "epoch_1.pth", weights_only=True)["meta"]["epoch"] == 1
    (resumed := build_runner(2, resume=True)).train()
    assert len(resumed.message_hub.get_scalar("train/loss").data[0]) == resumed.iter / 2


def test_image_classifier_adds_loss_only_for_supcon_neck():
    def build_classifier(*necks):
        torch.manual_seed(0)
        return MODELS.build(make_upstream_classifier(*necks) | {"_scope_": "mmpretrain"})

    images = torch.randn(4, 3, 16, 16)
    samples = [DataSample(domain=0).set_gt_label(label) for label in (0, 0, 1, 1)]
    model = build_classifier(dict(type="mmsafas.SupConNeck"))
    with_neck, without = model.loss(images, samples), build_classifier().loss(images, samples)
    assert set(without) == {"loss"} and with_neck["loss"] == without["loss"]
    expected = SupConLoss()(model.extract_feat(images)[-1], torch.tensor([0, 0, 1, 1]))
    torch.testing.assert_close(with_neck["loss_contrast"], 0.1 * expected)
    assert not any(part._forward_hooks for part in model.modules())


@pytest.mark.parametrize(("shift", "bgr"), [(1 / 3, [0, 255, 0]), (-1 / 3, [255, 0, 0])])
def test_adjust_hue_either_sign_rotates_hue(shift, bgr):
    red = np.full((2, 2, 3), (0, 0, 255), np.uint8)
    np.testing.assert_allclose(mmcv.adjust_hue(red, shift)[0, 0], bgr, atol=10)


def test_lora_checkpoint_includes_frozen_weights(root, tmp_path):
    sizes = dict(embed_dims=16, num_layers=1, num_heads=2, feedforward_channels=16)
    frozen = dict(type="VisionTransformer", arch=sizes, img_size=32, patch_size=8)
    cfg = load_tiny_config(root, tmp_path)
    cfg.model.backbone = dict(type="LoRAModel", module=frozen, rank=2, targets=[dict(type="qkv")])
    trained = engine.train(cfg)
    assert "backbone.module.patch_embed.projection.weight" in read_weights(tmp_path / "final.pth")
    engine.test(None, tmp_path / "final.pth", data_root=root)
    trained_scores, tested_scores = (
        read_scores(tmp_path / name).score
        for name in (f"scores/epoch_{trained['epoch']:04d}_target.csv", "test_sim_m/scores.csv")
    )
    np.testing.assert_allclose(tested_scores, trained_scores, atol=1e-6)
    assert np.ptp(trained_scores) > 1e-4
