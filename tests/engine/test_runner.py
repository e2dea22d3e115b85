"""``FASRunner``: the settings and views that it passes on, the config it saves, its policies."""

import sysconfig
from importlib.metadata import version
from types import SimpleNamespace

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import DATASETS, RUNNERS
from mmengine.runner import Runner
from mmpretrain import ImageClassificationInferencer

from mmsafas.config.loading import load_config
from mmsafas.datasets import CenterView
from mmsafas.engine import FASRunner
from mmsafas.engine.precision import select_optim_wrapper
from mmsafas.errors import UserError
from mmsafas.models import FASClassifier
from tests.support import REPOSITORY, TINY, build_upstream_runner, load_tiny_config


@pytest.mark.parametrize("sizes", [(32, 48), (48, 32)])
def test_two_models_in_one_process_each_get_their_own_views(root, tmp_path, sizes):
    runners, configs = {}, {}
    for size in sizes:  # a runner builds its data sets later, on first use
        options = {"model.input_size": size}
        runners[size] = build_upstream_runner(root, tmp_path / str(size), options)
        configs[size] = load_tiny_config(root, tmp_path, options)
    crop = str(next(root.glob("sim_m/crops/*")))
    for size, runner in runners.items():
        for loader in (runner.train_dataloader, runner.val_dataloader, runner.test_dataloader):
            assert next(iter(loader))["views"][0].shape[2:] == (size, size, 3)
        inferencer = ImageClassificationInferencer(configs[size], pretrained=False)
        assert next(inferencer.preprocess([crop]))["inputs"].shape == (1, 3, size, size)
    with pytest.raises(UserError, match="requires size or model_views"):
        CenterView()


def test_saved_config_builds_its_datasets_without_a_runner(root, tmp_path):
    build_upstream_runner(root, tmp_path, {"holdout": 0.5}, protocol="ICM_O")
    dataset = DATASETS.build(Config.fromfile(tmp_path / "safas_ocim.py").train_dataloader.dataset)
    assert dataset.sources == ["sim_i", "sim_c", "sim_m"] and len(dataset) == 3 * 12
    assert dataset[0]["inputs"][0].shape == (3, 32, 32)


def test_saved_config_with_overrides_is_resolved_again(root, tmp_path):
    first = build_upstream_runner(root, tmp_path, protocol="ICM_O")
    assert load_config(tmp_path / "safas_ocim.py").to_dict() == first.cfg.to_dict()
    cfg = Config.fromfile(tmp_path / "safas_ocim.py")
    cfg.merge_from_dict({"protocol": "OMI_C", "model.input_size": 48})
    dataset = Runner.from_cfg(cfg).test_dataloader.dataset
    assert dataset.target == "sim_c" and dataset[0]["inputs"].shape == (3, 48, 48)
    with pytest.raises(UserError, match="no setting"):  # it would be overwritten
        load_config(cfg, options={"test_dataloader.dataset.resolved_settings.target": "sim_o"})


def test_shipped_config_runner_type_selects_fas_runner(root, tmp_path, monkeypatch):
    monkeypatch.setitem(sysconfig.get_config_vars(), "CC", None)  # no compiler, as on Windows
    cfg = Config.fromfile(REPOSITORY / "configs/safas_ocim.py")
    cfg.merge_from_dict(TINY | {"data_root": str(root), "work_dir": str(tmp_path)})
    assert type(RUNNERS.build(cfg)) is FASRunner
    assert f"torch: {version('torch')}" in next(tmp_path.glob("*/*.log")).read_text()


def test_runner_on_macos_uses_mps_only_if_requested(root, tmp_path, monkeypatch):
    devices = []
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "mps")
    monkeypatch.setattr(FASClassifier, "to", lambda model, device: devices.append(device) or model)
    for options in ({}, {"device": "mps"}, {"device": "cpu"}):
        build_upstream_runner(root, tmp_path, options)
    assert devices == ["cpu", "mps", "cpu"]


@pytest.mark.parametrize(("system", "expected"), [("Darwin", "spawn"), ("Linux", "fork")])
def test_runner_start_method_depends_on_platform(root, tmp_path, monkeypatch, system, expected):
    methods = []
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr(
        "torch.multiprocessing.set_start_method", lambda method, force: methods.append(method)
    )
    FASRunner.from_cfg(load_tiny_config(root, tmp_path))
    assert methods == [expected]


def test_resume_does_not_execute_stored_config(root, finished, tmp_path):
    checkpoint = torch.load(finished / "epoch_4.pth", weights_only=True)
    checkpoint["meta"]["config"] = f"open({str(tmp_path / 'executed')!r}, 'w').close()"
    torch.save(checkpoint, tmp_path / "epoch_4.pth")
    options = {"default_hooks.checkpoint": None}
    build_upstream_runner(root, tmp_path, options).resume(str(tmp_path / "epoch_4.pth"))
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("device", "has_bfloat16", "amp", "expected"),
    [
        ("cuda", True, None, "OptimWrapper"),
        ("cuda", True, True, "mmsafas.Bfloat16OptimWrapper"),
        ("cuda", False, True, "AmpOptimWrapper"),
        ("cpu", False, True, "mmsafas.Bfloat16OptimWrapper"),
    ],
)
def test_select_optim_wrapper_follows_device_and_keeps_config(
    monkeypatch, device, has_bfloat16, amp, expected
):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bfloat16)
    model = SimpleNamespace(parameters=lambda: [SimpleNamespace(is_cuda=device == "cuda")])
    config = {"type": "OptimWrapper"}
    assert select_optim_wrapper(config, amp, model)["type"] == expected
    assert config == {"type": "OptimWrapper"}
