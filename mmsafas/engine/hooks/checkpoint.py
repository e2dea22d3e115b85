"""Checkpoints that survive a killed process or a full disk, and selection of the final one."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from filelock import BaseFileLock
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmsafas.compat import create_checkpoint_snapshot
from mmsafas.config.loading import disable_config_formatter
from mmsafas.engine import results
from mmsafas.engine.fine_tuning import transfer_weights
from mmsafas.engine.hooks.monitor import NAN_HINT
from mmsafas.engine.loaders import unwrap_model
from mmsafas.engine.loops import FASTrainLoop
from mmsafas.engine.run_state import RUN_STATE, check_resumable, describe_recipe
from mmsafas.engine.runner import get_resolved_config
from mmsafas.errors import UserError
from mmsafas.evaluation.selection import rank_source_validation
from mmsafas.formats import work_directory
from mmsafas.formats.checkpoint import METADATA_KEY, save_checkpoint, to_primitives
from mmsafas.formats.metadata import FORMAT_VERSION, ModelMetadata
from mmsafas.formats.torch_files import read_tensors
from mmsafas.formats.work_directory import get_checkpoint_path
from mmsafas.registry import HOOKS
from mmsafas.utils import atomic


@HOOKS.register_module()
class SafeCheckpointHook(Hook):
    """Save checkpoints atomically, and select the final one. It replaces ``CheckpointHook``.

    A checkpoint is written after its epoch's validation, so it stores its own threshold. An old
    checkpoint is deleted only after the new one is complete. The best one on the held-out sources
    is always kept, and becomes ``final.pth``.

    Args:
        interval: The number of epochs between checkpoints.
        max_keep_ckpts: The number of latest checkpoints to keep; -1 keeps all.

    Raises:
        UserError: ``work_dir`` holds another run, a resume does not match its checkpoint, or the
            weights are not finite.
    """

    priority = "VERY_LOW"

    def __init__(self, interval: int = 1, max_keep_ckpts: int = 1) -> None:
        self.interval, self.max_keep_ckpts = interval, max_keep_ckpts
        self._history: list[dict[str, float]] = []
        self._recipe: dict[str, Any] = {}
        self._lock: BaseFileLock | None = None
        self._pending_write: Future[None] | None = None

    def before_train(self, runner: Runner) -> None:
        if not isinstance(runner.train_loop, FASTrainLoop):
            raise UserError("SafeCheckpointHook needs train_cfg.type='mmsafas.FASTrainLoop'")
        work_dir, epoch, max_epochs = Path(runner.work_dir), runner.epoch, runner.max_epochs
        if is_main_process():
            self._lock = work_directory.lock_for_training(work_dir)
        if runner._resume and not runner._has_loaded:
            raise UserError(f"{work_dir} has no checkpoint to resume from")
        if epoch == 0:
            work_directory.check_no_run(work_dir)
        elif not (best_path := get_checkpoint_path(work_dir, self._select_epoch(runner))).exists():
            raise UserError(f"{best_path} is missing; resume a run in its own work directory")
        if runner._resume and runner._load_from:
            work_directory.check_latest_epoch(work_dir, epoch)
        if epoch > max_epochs:
            raise UserError(f"the checkpoint is at epoch {epoch}, past max_epochs={max_epochs}")
        barrier()
        if is_main_process() and epoch < max_epochs:
            (work_dir / work_directory.METRICS_FILE).unlink(
                missing_ok=True
            )  # it marks a finished run
        self._recipe = describe_recipe(get_resolved_config(runner))
        disable_config_formatter(runner.cfg)  # each checkpoint stores the config's text

    def after_evaluated_epoch(
        self, runner: Runner, metrics: dict[str, float] | None, last: bool
    ) -> None:
        if metrics:
            step = {
                "epoch": runner.epoch,
                **metrics,
                "plane_cosine": results.compute_plane_cosine(runner),
            }
            self._history.append(to_primitives(step))
        is_best = "val_eer" in (metrics or {}) and self._select_epoch(runner) == runner.epoch
        if is_main_process() and (last or is_best or runner.epoch % self.interval == 0):
            self._start_write(runner)

    def after_train(self, runner: Runner) -> None:
        if is_main_process():
            work_dir, selected_epoch = Path(runner.work_dir), self._select_epoch(runner)
            checkpoint = read_tensors(get_checkpoint_path(work_dir, selected_epoch))
            final = {key: checkpoint[key] for key in ("meta", "state_dict", METADATA_KEY)}
            _replace_final_checkpoint(work_dir / work_directory.FINAL_CHECKPOINT_FILE, final)
            for path in self._list_obsolete_files(runner):  # a killed run may have left some
                path.unlink()
            if final[METADATA_KEY]:
                metadata = ModelMetadata.from_stored(final[METADATA_KEY], work_dir)
                results.save_summary(runner, metadata, selected_epoch, self._history)
        if self._lock:
            self._lock.release()
        barrier()

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        metadata = getattr(unwrap_model(runner), "metadata", None)
        checkpoint[METADATA_KEY] = metadata.to_stored() if metadata else {}
        state = {"format": FORMAT_VERSION, "logged": self._history, "recipe": self._recipe}
        checkpoint[RUN_STATE] = state

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint.get("meta", {}).pop("config", None)  # an upstream Runner would execute it
        model, stored = unwrap_model(runner), checkpoint.get(METADATA_KEY)
        metadata = ModelMetadata.from_stored(stored, "the checkpoint") if stored else None
        if runner._resume or not getattr(model, "metadata", None):
            model.metadata = metadata
        elif metadata:  # initial weights do not replace a new run's metadata
            weights = checkpoint["state_dict"]
            checkpoint["state_dict"] = transfer_weights(weights, metadata.sources, model)
        if not runner._resume:
            return
        check_resumable(checkpoint, get_resolved_config(runner))
        self._history = checkpoint[RUN_STATE]["logged"]
        for scheduler in checkpoint.get("param_schedulers", []):
            scheduler.pop("end")  # so that a larger max_epochs extends the schedule

    def after_last_epoch(self, runner: Runner) -> None:
        self._wait_for_write()

    def _select_epoch(self, runner: Runner) -> int:
        """Return the best epoch on the held-out sources, or without them the latest."""
        steps = {int(step["epoch"]): step for step in self._history if "val_eer" in step}
        ranks = {i: rank_source_validation(i, s["val_eer"], s["val_auc"]) for i, s in steps.items()}
        return max(ranks, key=ranks.__getitem__, default=runner.epoch)

    def _wait_for_write(self) -> None:
        """Wait for the pending write, and raise its error once."""
        if pending := self._pending_write:
            self._pending_write = None
            pending.result()

    def _start_write(self, runner: Runner) -> None:
        """Take a snapshot, and write it on another thread while the next epoch trains."""
        self._wait_for_write()
        weights = unwrap_model(runner).state_dict().values()
        if not torch.stack([tensor.isfinite().all() for tensor in weights]).all():
            raise UserError(f"the weights are not finite after epoch {runner.epoch}; {NAN_HINT}")
        checkpoint = create_checkpoint_snapshot(
            runner, {"epoch": runner.epoch, "iter": runner.iter}
        )
        path = get_checkpoint_path(Path(runner.work_dir), runner.epoch)
        executor, obsolete_files = ThreadPoolExecutor(1), self._list_obsolete_files(runner)
        self._pending_write = executor.submit(_write_checkpoint, path, checkpoint, obsolete_files)
        executor.shutdown(wait=False)

    def _list_obsolete_files(self, runner: Runner) -> list[Path]:
        """Return the files that may be deleted once the current epoch's checkpoint exists."""
        work_dir, selected_epoch = Path(runner.work_dir), self._select_epoch(runner)
        previous = [i for i in work_directory.list_saved_epochs(work_dir) if i < runner.epoch]
        epochs = [*previous, runner.epoch][: -max(self.max_keep_ckpts, 0)]  # [:0] keeps all
        checkpoints = [get_checkpoint_path(work_dir, i) for i in epochs if i != selected_epoch]
        selected_features = work_directory.get_features_path(work_dir, selected_epoch)
        return [*checkpoints, *set(work_dir.glob("scores/*_features.npz")) - {selected_features}]


def _write_checkpoint(path: Path, checkpoint: dict[str, Any], obsolete_files: list[Path]) -> None:
    save_checkpoint(path, checkpoint)
    atomic.write_text(path.with_name(work_directory.LAST_CHECKPOINT_FILE), str(path))
    for obsolete_file in obsolete_files:
        obsolete_file.unlink()


def _replace_final_checkpoint(path: Path, final: dict[str, Any]) -> None:
    """Write ``final`` to ``path``, without losing a calibration of the file that is there."""
    if path.exists():
        previous = read_tensors(path)
        if (epoch := previous["meta"]["epoch"]) == final["meta"]["epoch"]:
            return
        if (
            previous[METADATA_KEY]
            and ModelMetadata.from_stored(previous[METADATA_KEY], path).has_camera_threshold
        ):
            path.replace(path.with_name(f"calibrated_epoch_{epoch}.pth"))
    save_checkpoint(path, final)
