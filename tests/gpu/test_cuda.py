"""Training and inference on a real GPU. `make test-gpu` runs these; `make test` hides the GPU."""

import os
import subprocess

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook

from mmsafas import engine
from mmsafas.config.shipped import list_configs
from mmsafas.deploy import FASInferencer
from mmsafas.formats.manifest import read_manifest
from mmsafas.formats.score_files import read_scores
from tests.context_configs import load_tiny_context_config
from tests.engine.test_two_ranks import find_free_port
from tests.support import MMSAFAS, TINY, load_tiny_config, read_weights, to_cfg_options

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU is visible")

WORKERS = {f"{stage}_dataloader.num_workers": 2 for stage in ("train", "val", "test")}
OPTIONS = WORKERS | {"default_hooks.pgirm.start_epoch": 0}
METHODS = [name for name in list_configs() if name.startswith(("methods/", "reproduce/"))]


def build_config(root, work_dir, options=None, config="safas_ocim"):
    cfg = load_tiny_config(root, work_dir, OPTIONS | (options or {}), config)
    for loss in (cfg.model.get("losses") or {}).values():
        loss.start_epoch = 0
    return cfg


class ForbidHostSync(Hook):
    """Makes torch raise if a training step after the first epoch waits for the GPU."""

    priority = "HIGHEST"

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        torch.cuda.set_sync_debug_mode("error" if runner.epoch else "default")

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("config", ["safas_ocim", "companions/s3pool", *METHODS])
def test_method_trains_without_host_sync(root, tmp_path, config):
    runner = engine.build_runner(build_config(root, tmp_path, {"amp": True}, config))
    runner.register_hook(ForbidHostSync())
    initial_hyperplanes = runner.model.head.planes.detach().cpu().clone()
    try:
        runner.train()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert runner.model.head.planes.is_cuda
    assert not torch.equal(read_weights(tmp_path / "final.pth")["head.planes"], initial_hyperplanes)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"amp": True},
        {"device": "cpu"},
        {"compile": True},
        {"optim_wrapper.type": "AmpOptimWrapper", "optim_wrapper.dtype": "float16"},
        {"optim_wrapper.accumulative_counts": 2, "custom_hooks": [{"type": "EMAHook"}]},
    ],
    ids=str,
)
def test_validation_test_and_inference_give_one_score_on_both_devices(root, tmp_path, options):
    options = options | {"eval_frames": None}
    epoch = engine.train(build_config(root, tmp_path, options))["epoch"]
    expected = read_scores(tmp_path / f"scores/epoch_{epoch:04d}_target.csv").score
    engine.test(build_config(root, tmp_path / "test", options), tmp_path / "final.pth")
    assert read_scores(tmp_path / "test/scores.csv").score == pytest.approx(expected, abs=1e-5)
    crops = [root / path for path in read_manifest(root / "sim_m").list_crop_paths(0)]
    for device in ("cuda", "cpu"):
        inferencer = FASInferencer(tmp_path / "final.pth", device, quality_gate=False)
        scores = [result["live_score"] for result in inferencer(crops, cropped=True)]
        assert np.mean(scores) == pytest.approx(expected[0], abs=1e-5)


def test_amp_run_resumes_across_bfloat16_float16_and_cpu(root, tmp_path, monkeypatch):
    has_scaler = []
    for epoch, (device, bfloat16) in enumerate(
        [("cuda", True), ("cuda", False), ("cuda", True), ("cpu", True)], 1
    ):
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, b=bfloat16, **__: b)
        options = {"train_cfg.max_epochs": epoch, "device": device}
        engine.train(build_config(root, tmp_path, options), amp=True, resume=epoch > 1)
        has_scaler.append("loss_scaler" in torch.load(tmp_path / f"epoch_{epoch}.pth")["optimizer"])
    assert has_scaler == [False, True, False, False]


def test_deterministic_run_resumes_to_identical_weights(root, tmp_path):
    options = {"randomness.deterministic": True, "train_cfg.max_epochs": 4}
    try:
        engine.train(build_config(root, tmp_path / "full", options))
        engine.train(build_config(root, tmp_path / "split", options | {"train_cfg.max_epochs": 2}))
        engine.train(build_config(root, tmp_path / "split", options), resume=True)
    finally:
        torch.use_deterministic_algorithms(False)
    full, split = (read_weights(tmp_path / name / "epoch_4.pth") for name in ("full", "split"))
    torch.testing.assert_close(full, split, rtol=0, atol=0)


def test_frozen_model_and_its_student_score_alike_on_both_devices(root, tmp_path, empty_cache):
    engine.train(load_tiny_context_config(root, tmp_path / "teacher", WORKERS, target="sim_m"))
    teacher = str(tmp_path / "teacher/final.pth")
    student = {
        "model.losses": {"distillation": {"type": "mmsafas.DistillationLoss", "teacher": teacher}}
    }
    epoch = engine.train(
        load_tiny_context_config(root, tmp_path / "student", WORKERS | student, target="sim_m")
    )
    expected = read_scores(tmp_path / f"student/scores/epoch_{epoch['epoch']:04d}_target.csv")
    empty_cache.rename(tmp_path / "previous_cache")
    cfg = load_tiny_context_config(
        root, tmp_path / "test", student | {"device": "cpu"}, target="sim_m"
    )
    engine.test(cfg, tmp_path / "student/final.pth")
    actual = read_scores(tmp_path / "test/scores.csv")
    assert actual.score == pytest.approx(expected.score, abs=1e-4)


@pytest.mark.parametrize("config", ["safas_ocim", "gacfas"])
def test_two_nccl_ranks_equal_one_process(root, tmp_path, config):
    """On a machine with one GPU, NCCL is told that the ranks are on two hosts."""
    options = OPTIONS | {"train_cfg.max_epochs": 1, "train_dataloader.batch_size": 24}
    options |= {"model.losses.gac.start_epoch": 0} if config == "gacfas" else {}
    command = [*MMSAFAS, "train", config, "--data-root", root, *to_cfg_options(TINY | options)]
    common = os.environ | {"NVIDIA_TF32_OVERRIDE": "0", "NCCL_SOCKET_IFNAME": "lo"}
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": find_free_port()}
    gpu_count = torch.cuda.device_count()
    environments = [("one", {})] + [
        ("two", group | dict(RANK=f"{n}", LOCAL_RANK=f"{n % gpu_count}", NCCL_HOSTID=f"host{n}"))
        for n in range(2)
    ]
    processes = [
        subprocess.Popen(
            [*map(str, command), "--work-dir", tmp_path / name], env=common | variables
        )
        for name, variables in environments
    ]
    try:
        assert [process.wait(120) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()
    one, two = (read_weights(tmp_path / name / "final.pth") for name in ("one", "two"))
    torch.testing.assert_close(one, two, rtol=0, atol=1e-3)
