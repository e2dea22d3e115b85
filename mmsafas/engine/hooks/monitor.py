"""Hooks that monitor the losses without a host-device synchronization at every step."""

import math
from typing import Any

import torch
from mmengine.hooks import Hook, LoggerHook, RuntimeInfoHook
from mmengine.runner import Runner
from torch import Tensor

from mmsafas.errors import UserError
from mmsafas.evaluation.pad_metric import LOGGED_METRICS
from mmsafas.registry import HOOKS

TARGET_METRICS = (*LOGGED_METRICS, "s_sep", "s_align")
NAN_HINT = "the last good checkpoint is kept. Try a lower learning rate"


@HOOKS.register_module()
class DeferredInfoHook(RuntimeInfoHook):
    """Copy the losses to the host only when they are logged. It replaces ``RuntimeInfoHook``.

    They are also copied at the end of each epoch, so no checkpoint follows a non-finite loss.

    Raises:
        UserError: A loss is not finite.
    """

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        loggers = (hook for hook in runner.hooks if isinstance(hook, LoggerHook))
        self._interval = min((hook.interval for hook in loggers), default=50)
        self._pending_outputs: list[tuple[str, Tensor]] = []

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self._pending_outputs += [(name, value.detach()) for name, value in outputs.items()]
        is_last = self.end_of_epoch(runner.train_dataloader, batch_idx)
        if not is_last and not self.every_n_inner_iters(batch_idx, self._interval):
            return
        names, tensors = zip(*self._pending_outputs, strict=True)
        self._pending_outputs.clear()
        for name, value in zip(names, torch.stack(tensors).tolist(), strict=True):
            if "loss" in name and not math.isfinite(value):
                raise UserError(f"the loss became {value} in epoch {runner.epoch + 1}; {NAN_HINT}")
            runner.message_hub.update_scalar(f"train/{name}", value)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        """Log the target's metrics as ``target_*``, to tell them from validation metrics."""
        # Any data set other than a FASDataset is entirely a validation set.
        if metrics and "held_out" in getattr(runner.val_dataloader.dataset, "metainfo", {}):
            metrics = {f"target_{k}" if k in TARGET_METRICS else k: v for k, v in metrics.items()}
        super().after_val_epoch(runner, metrics)


@HOOKS.register_module()
class StopWhenConvergedHook(Hook):
    """Stop training by the paper's rule: the mean classification loss stays below a limit.

    Args:
        below: The limit on an epoch's mean ``loss_cls``.
        epochs: The number of consecutive epochs that must be below it.
    """

    def __init__(self, below: float = 1e-3, epochs: int = 10) -> None:
        self.below, self.epochs = below, epochs
        self._converged_epochs = 0
        self._losses: list[Tensor] = []

    def before_train(self, runner: Runner) -> None:
        runner.train_loop.stop_training = self._converged_epochs >= self.epochs

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self._losses.append(outputs["loss_cls"].detach())

    def after_train_epoch(self, runner: Runner) -> None:
        is_converged = torch.stack(self._losses).mean() < self.below
        self._converged_epochs = self._converged_epochs + 1 if is_converged else 0
        self._losses.clear()
        if self._converged_epochs >= self.epochs:
            runner.logger.info(f"Stopping: loss_cls < {self.below} for {self.epochs} epochs")
            runner.train_loop.stop_training = True

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["converged_epochs"] = self._converged_epochs

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._converged_epochs = checkpoint.get("converged_epochs", 0) if runner._resume else 0
