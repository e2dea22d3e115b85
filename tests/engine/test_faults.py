"""Fault injection: no failure loses a run's progress."""

import multiprocessing
import os
import resource
import shutil
import signal
import time

import pytest
import torch
from mmengine.hooks import Hook

from mmsafas import engine
from mmsafas.errors import UserError
from mmsafas.formats import work_directory
from mmsafas.registry import TRANSFORMS
from tests.support import (
    MMSAFAS,
    TINY,
    assert_same_weights,
    build_upstream_runner,
    kill_when,
    load_tiny_config,
    to_cfg_options,
)

#: Every source of randomness and of state at once.
STATEFUL_OPTIONS = {
    "train_cfg.max_epochs": 6,
    "train_dataloader.num_workers": 2,
    "model.backbone.drop_rate": 0.2,
    "optim_wrapper.accumulative_counts": 3,
    "param_scheduler.0.milestones": [2, 4],
    "default_hooks.pgirm.start_epoch": 1,
}


def test_resume_after_kills_in_save_and_epoch_is_bit_exact(root, tmp_path):
    engine.train(load_tiny_config(root, tmp_path / "whole", STATEFUL_OPTIONS))
    work_dir = tmp_path / "killed"
    command = [
        *MMSAFAS,
        "train",
        "safas_ocim",
        "--data-root",
        root,
        "--work-dir",
        work_dir,
        *to_cfg_options(TINY | STATEFUL_OPTIONS),
    ]
    kill_when(
        command,
        lambda: (
            work_directory.list_saved_epochs(work_dir) and any(work_dir.glob(".epoch_*.partial"))
        ),
    )
    reached = work_directory.list_saved_epochs(work_dir)[-1]
    kill_when(
        [*command, "--resume"],
        lambda: work_directory.get_checkpoint_path(work_dir, reached + 1).exists(),
    )
    engine.train(load_tiny_config(root, work_dir, STATEFUL_OPTIONS), resume=True)
    for name in ("epoch_6.pth", "final.pth"):
        assert_same_weights(work_dir / name, tmp_path / "whole" / name)
    assert (work_dir / "metrics.json").read_text() == (tmp_path / "whole/metrics.json").read_text()


def test_work_dir_is_locked_until_run_is_killed(cli, root, tmp_path):
    """The killed run's forked workers outlive it by seconds, and must not keep its lock."""
    processes = multiprocessing.get_context("fork")
    stalled, options = processes.Event(), {"train_dataloader.num_workers": 2}

    class StallHook(Hook):
        def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            if runner.epoch == 1:
                stalled.set()
                time.sleep(600)

    def run_first_training():
        runner = build_upstream_runner(root, tmp_path, options)
        runner.register_hook(StallHook())
        runner.train()

    (first := processes.Process(target=run_first_training)).start()
    command = ("train", "safas_ocim", "--data-root", root, "--work-dir", tmp_path)
    try:
        assert stalled.wait(120)
        before = sorted(tmp_path.iterdir())
        for flags in ((), ("--resume",)):
            assert "another process is training" in cli(*command, *flags, fails=True)
        assert sorted(tmp_path.iterdir()) == before
    finally:
        first.kill()
        os.waitpid(first.pid, 0)  # join would wait for the workers too
    assert len(engine.train(load_tiny_config(root, tmp_path), resume=True)["history"]) == 2


def test_train_full_disk_leaves_resumable_checkpoint(root, finished, tmp_path):
    options = {"default_hooks.pgirm.start_epoch": 1, "log_level": "ERROR"}
    engine.train(load_tiny_config(root, tmp_path, options))
    longer, limits = (
        load_tiny_config(root, tmp_path, options | {"train_cfg.max_epochs": 4}),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(
        resource.RLIMIT_FSIZE, ((tmp_path / "epoch_2.pth").stat().st_size // 2, limits[1])
    )
    try:
        with pytest.raises(OSError, match="File too large"):
            engine.train(longer, resume=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert work_directory.list_saved_epochs(tmp_path)[-1] == 2 and not list(
        tmp_path.glob(".*partial")
    )
    engine.train(longer, resume=True)
    assert_same_weights(tmp_path / "epoch_4.pth", finished / "epoch_4.pth")


@pytest.mark.parametrize(
    ("step", "message"), [(0, "loss became nan in epoch 3"), (3, "weights are not finite")]
)
def test_train_nan_raises_and_keeps_last_finite_checkpoint(root, tmp_path, step, message):
    class NanHook(Hook):
        def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            if (runner.epoch, batch_idx) == (2, step):
                runner.model.head.biases.data.fill_(torch.nan)

    runner = build_upstream_runner(
        root, tmp_path, {"train_cfg.max_epochs": 5, "train_cfg.val_interval": 5}
    )
    runner.register_hook(NanHook())
    with pytest.raises(UserError, match=message):
        runner.train()
    assert (
        work_directory.list_saved_epochs(tmp_path) == [2] and not (tmp_path / "final.pth").exists()
    )
    assert torch.load(tmp_path / "epoch_2.pth")["state_dict"]["head.biases"].isfinite().all()


@TRANSFORMS.register_module(force=True)
class KillWorker:
    def __call__(self, sample):
        if torch.utils.data.get_worker_info():
            os.kill(os.getpid(), signal.SIGKILL)
        return sample


def test_train_killed_worker_raises(cli, root, tmp_path):
    pipeline = [dict(type="mmsafas.KillWorker"), dict(type="mmsafas.RandomViews")]
    options = {"train_dataloader.num_workers": 1, "train_dataloader.dataset.pipeline": pipeline}
    with pytest.raises(UserError, match="DataLoader worker"):
        engine.train(load_tiny_config(root, tmp_path, options))


def test_finished_run_rejects_overwrite_and_mismatched_resume(root, finished, tmp_path):
    work_dir = shutil.copytree(finished, tmp_path / "run")
    with pytest.raises(UserError, match="already holds a run"):
        engine.train(load_tiny_config(root, work_dir))
    with pytest.raises(UserError, match="seed, sources, target"):
        engine.train(load_tiny_config(root, work_dir, protocol="OMI_C", seed=1), resume=True)
    elsewhere = {
        "resume": True,
        "load_from": str(work_dir / "epoch_4.pth"),
        "default_hooks.pgirm.start_epoch": 1,
    }
    with pytest.raises(UserError, match="in its own work directory"):
        engine.train(load_tiny_config(root, tmp_path / "elsewhere", elsewhere))
    assert (work_dir / "safas_ocim.py").read_bytes() == (finished / "safas_ocim.py").read_bytes()
    with pytest.raises(UserError, match="already holds a run"):
        build_upstream_runner(root, work_dir).train()
    for name in ("final.pth", "metrics.json"):
        assert (work_dir / name).read_bytes() == (finished / name).read_bytes()


class DtypeRecorder(Hook):
    def before_train(self, runner):
        self.seen = set()
        runner.model.head.register_forward_hook(lambda _, inputs, out: self.seen.add(out.dtype))

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.seen |= {value.dtype for value in outputs.values()}


#: Any two of the four are on together and apart in some row. Compiling takes most of the time.
COMBINATIONS = [(1, 1, 1, 1), (0, 1, 0, 0), (1, 0, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1), (1, 0, 1, 1)]


@pytest.mark.parametrize(("amp", "compiled", "accumulate", "ema"), COMBINATIONS)
def test_train_amp_compile_accumulation_and_ema_combine(
    root, tmp_path, amp, compiled, accumulate, ema
):
    options = {
        "default_hooks.pgirm.start_epoch": 0,
        "train_dataloader.batch_size": 20,
        "optim_wrapper.accumulative_counts": 2 if accumulate else 1,
        "custom_hooks": [dict(type="EMAHook", momentum=0.3)] * ema,
        "compile": dict(backend="aot_eager") if compiled else False,  # traced, with no C++ build
    }
    result = engine.train(load_tiny_config(root, tmp_path / "whole", options), amp=amp)
    assert (
        engine.test(
            load_tiny_config(root, tmp_path / "test", options), tmp_path / "whole/final.pth"
        )["auc"]
        == result["auc"]
    )
    if ema:
        engine.train(
            load_tiny_config(root, tmp_path / "parts", options | {"train_cfg.max_epochs": 1}),
            amp=amp,
        )
        engine.train(load_tiny_config(root, tmp_path / "parts", options), amp=amp, resume=True)
        assert_same_weights(tmp_path / "parts/epoch_2.pth", tmp_path / "whole/epoch_2.pth")


@pytest.mark.parametrize("compiled", [False, True])
def test_amp_uses_bfloat16_only_in_backbone(root, tmp_path, compiled):
    options = {
        "optim_wrapper.type": "mmsafas.Bfloat16OptimWrapper",
        "model.losses.gac.start_epoch": 0,
        "train_cfg.max_epochs": 1,
        "compile": compiled and dict(backend="aot_eager"),
    }
    runner, backbone_dtypes = build_upstream_runner(root, tmp_path, options, config="gacfas"), set()
    runner.register_hook(dtypes := DtypeRecorder())
    if not compiled:
        runner.model.backbone.register_forward_hook(
            lambda net, _, out: backbone_dtypes.add((net.training, out.dtype))
        )
    runner.train()
    assert dtypes.seen == {torch.float32}
    assert compiled or backbone_dtypes == {(True, torch.bfloat16), (False, torch.float32)}
