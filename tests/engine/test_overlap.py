"""Prefetching, batch caching and background writes do not change the results of training."""

import threading

import torch
from mmengine.hooks import Hook

from mmsafas import engine
from mmsafas.engine.batch_cache import CachingLoader, cache_batches
from mmsafas.engine.hooks import checkpoint
from mmsafas.engine.loaders import build_loader
from tests.support import PROJECTING, assert_same_weights, load_tiny_config

WORKERS = {f"{stage}_dataloader.num_workers": 1 for stage in ("train", "val")}


def test_prefetch_and_batch_cache_leave_weights_and_scores_unchanged(root, finished, tmp_path):
    runner = engine.build_runner(load_tiny_config(root, tmp_path, PROJECTING | WORKERS))
    runner.train()
    assert isinstance(runner.val_dataloader, CachingLoader)
    assert_same_weights(tmp_path / "epoch_4.pth", finished / "epoch_4.pth")
    for path in (finished / "scores").glob("*.csv"):
        assert (tmp_path / "scores" / path.name).read_bytes() == path.read_bytes()


def test_cache_batches_skips_custom_pipeline_and_large_set(root, tmp_path, monkeypatch):
    steps = [dict(type="RandomFlip", prob=0.5), dict(type="mmsafas.CenterView")]
    custom = WORKERS | {"val_dataloader.dataset.pipeline": steps}
    for options, max_bytes in ((custom, 2**30), (WORKERS, 1000)):
        monkeypatch.setattr("mmsafas.engine.batch_cache.MAX_CACHE_BYTES", max_bytes)
        runner = engine.build_runner(load_tiny_config(root, tmp_path, options))
        loader = build_loader(runner, runner._val_dataloader)
        assert cache_batches(loader) is loader


def test_checkpoint_written_during_next_epoch_holds_its_own_epoch(root, tmp_path, monkeypatch):
    next_epoch_done, save = threading.Event(), checkpoint.save_checkpoint

    class SignalSecondEpoch(Hook):
        def after_train_epoch(self, runner):
            if runner.epoch == 1:
                next_epoch_done.set()

    def save_after_next_epoch(*arguments):
        assert next_epoch_done.wait(60)
        save(*arguments)

    engine.train(load_tiny_config(root, tmp_path / "short", {"train_cfg.max_epochs": 1}))
    monkeypatch.setattr(checkpoint, "save_checkpoint", save_after_next_epoch)
    keep_all = {"default_hooks.checkpoint.max_keep_ckpts": -1}
    runner = engine.build_runner(load_tiny_config(root, tmp_path / "long", keep_all))
    runner.register_hook(SignalSecondEpoch())
    runner.train()
    short, long = (torch.load(tmp_path / name / "epoch_1.pth") for name in ("short", "long"))
    torch.testing.assert_close(long["state_dict"], short["state_dict"], rtol=0, atol=0)
    torch.testing.assert_close(long["optimizer"]["state"], short["optimizer"]["state"])
