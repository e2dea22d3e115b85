"""The training, validation and test loops."""

import copy
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import get_rank, is_main_process
from mmengine.hooks import ParamSchedulerHook
from mmengine.optim import build_optim_wrapper
from mmengine.runner import EpochBasedTrainLoop, Runner, TestLoop, ValLoop

from mmsafas.config.loading import select_protocol_values
from mmsafas.datasets import DomainBalancedSampler, FASDataset
from mmsafas.engine import results
from mmsafas.engine.batch_cache import cache_batches
from mmsafas.engine.frozen.distillation import compute_teacher_logits
from mmsafas.engine.frozen.features import FeatureDataset, FoldDataset
from mmsafas.engine.hooks.pgirm import PGIRMHook
from mmsafas.engine.loaders import build_loader, find_fas_dataset, unwrap_model
from mmsafas.engine.model_metadata import check_test_matches, check_test_targets, describe_model
from mmsafas.engine.runner import get_resolved_config
from mmsafas.errors import UserError
from mmsafas.evaluation.pad_metric import EvaluationOutput, PADMetric
from mmsafas.formats import work_directory
from mmsafas.models import FASClassifier
from mmsafas.registry import LOOPS


@LOOPS.register_module()
class FASTrainLoop(EpochBasedTrainLoop):
    """Train in epochs that depend only on the seed, the epoch index and the previous state.

    Besides MMEngine's hook methods, it calls ``after_evaluated_epoch(runner, metrics, last)``
    after each epoch and its validation, and ``after_last_epoch(runner)`` when the loop ends, also
    by an exception.

    Args:
        runner: The runner.
        dataloader: A loader or its config. ``batch_size`` is the total over all processes.
        max_epochs: An integer, or one for each protocol: ``dict(default=100, ICM_O=300)``. Values
            in ``param_scheduler`` may have that form too.
        **options: Further arguments of ``EpochBasedTrainLoop``, such as ``val_interval``.

    Raises:
        UserError: The model's domains or losses do not match the sources, sampler or views.
    """

    def __init__(self, runner: Runner, dataloader: Any, max_epochs: Any, **options: Any) -> None:
        protocol = get_resolved_config(runner).protocol_name
        runner.param_schedulers = select_protocol_values(runner.param_schedulers, protocol)
        # auto_scale_lr multiplies the batch size of this attribute by the number of processes.
        runner._train_dataloader = loader = build_loader(runner, dataloader)
        super().__init__(runner, loader, select_protocol_values(max_epochs, protocol), **options)
        self._prefetched_batches: Iterable[Any] | None = None
        if not isinstance(model := unwrap_model(runner), FASClassifier):
            return
        if dataset := find_fas_dataset(loader.dataset):
            self._check_model(model, dataset)
            model.metadata = describe_model(runner, dataset)
        if isinstance(loader.dataset, FeatureDataset):
            loader.dataset.teacher = compute_teacher_logits(runner.cfg, loader.dataset)
        # The Runner would compile all of train_step, whose hooks and collectives break the graph.
        compile_options = runner.cfg.pop("compile", False)
        if compile_options is True or isinstance(compile_options, dict):
            if any(term.reruns_backbone for term in model.terms.values()):
                torch._functorch.config.donated_buffer = False
            model.backbone.compile(**{} if compile_options is True else compile_options)

    def _check_model(self, model: FASClassifier, dataset: FASDataset) -> None:
        source_count, sampler = len(dataset.sources), self.dataloader.sampler
        if model.num_domains != source_count:
            raise UserError(
                f"set model.num_domains={source_count} to match sources, got {model.num_domains}"
            )
        batch_size = (self.dataloader.batch_size or 0) * self.runner.world_size
        requirement = f"batch_size >= {source_count}, got {batch_size}"
        if isinstance(sampler, DomainBalancedSampler) and batch_size < source_count:
            raise UserError(f"DomainBalancedSampler requires {requirement}")
        mixes_domains = getattr(sampler, "shuffle", True) and batch_size >= source_count
        inputs = dataset[0]["inputs"]
        view_count = len(inputs) // len(model.views) if isinstance(inputs, list) else 1
        for name, term in model.terms.items():
            if term.min_domains > 1 and not mixes_domains:
                raise UserError(
                    f"the loss {name!r} compares the domains within a batch; "
                    f"it requires a sampler that shuffles, and {requirement}"
                )
            if view_count < term.min_views:
                raise UserError(f"the loss {name!r} needs {term.min_views} views, got {view_count}")

    def run(self) -> torch.nn.Module:
        runner = self.runner
        # Accumulation never spans two epochs, so no gradient is pending at a checkpoint.
        runner.optim_wrapper.initialize_count_status(runner.model, 0, len(self.dataloader))
        runner.call_hook("before_train")
        try:
            while not self._is_finished:
                self.run_epoch()
                self._decide_current_val_interval()
                is_last = self._is_finished
                is_due = self._epoch >= self.val_begin and self._epoch % self.val_interval == 0
                is_enabled = getattr(runner.val_loop, "is_enabled", runner.val_loop is not None)
                metrics = runner.val_loop.run() if is_enabled and (is_due or is_last) else None
                runner.call_hook("after_evaluated_epoch", metrics=metrics, last=is_last)
        finally:
            runner.call_hook("after_last_epoch")
        runner.call_hook("after_train")
        return runner.model

    @property
    def _is_finished(self) -> bool:
        return self._epoch >= self._max_epochs or self.stop_training

    def run_epoch(self) -> None:
        runner, loader = self.runner, self.dataloader
        runner.optim_wrapper._inner_count = 0
        entropy = np.random.SeedSequence([runner.seed, self._epoch, get_rank()])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        batches, self._prefetched_batches = self._prefetched_batches, None
        if batches is None:
            self._set_data_epoch()
        self._train_epoch(loader if batches is None else batches)
        can_prefetch = isinstance(loader.dataset, FASDataset) and loader.persistent_workers
        if can_prefetch and not self._is_finished:  # the workers then load during validation
            self._set_data_epoch()
            for sampler in (loader.sampler, loader.batch_sampler):
                if hasattr(sampler, "set_epoch"):
                    sampler.set_epoch(self._epoch)
            self._prefetched_batches = iter(loader)

    def train_fold_model(self, model: FASClassifier, batches: FoldDataset) -> None:
        """Train ``model`` on ``batches`` for as many epochs as this loop has completed.

        A copy of this loop runs with the config's optimizer, schedulers and PG-IRM. It has no
        other hook, so it logs and saves nothing.
        """
        runner, loop = copy.copy(self.runner), copy.copy(self)
        optimizer = build_optim_wrapper(model, runner.cfg.optim_wrapper)
        optimizer.initialize_count_status(model, 0, len(batches) * self._epoch)
        protocol = get_resolved_config(self.runner).protocol_name
        schedule = select_protocol_values(runner.cfg.get("param_scheduler") or [], protocol)
        runner.param_schedulers = runner._build_param_scheduler(schedule, optimizer)
        runner.model, runner.optim_wrapper, runner._train_loop = model, optimizer, loop
        pgirm_hooks = [copy.copy(hook) for hook in runner.hooks if isinstance(hook, PGIRMHook)]
        runner._hooks = [*pgirm_hooks, ParamSchedulerHook()]
        loop._runner, loop.dataloader, loop._epoch, loop._iter = runner, batches, 0, 0
        runner.call_hook("before_train")
        while loop._epoch < self._epoch:
            loop._train_epoch(batches)

    def _train_epoch(self, batches: Iterable[Any]) -> None:
        runner, model = self.runner, unwrap_model(self.runner)
        model.epoch, model.progress = self._epoch, self._epoch / self._max_epochs
        model.loss_scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        runner.call_hook("before_train_epoch")
        runner.model.train()
        for index, batch in enumerate(batches):
            self.run_iter(index, batch)
        runner.call_hook("after_train_epoch")
        self._epoch += 1

    def _set_data_epoch(self) -> None:
        dataset = self.dataloader.dataset
        dataset = dataset.dataset if isinstance(dataset, FeatureDataset) else dataset
        if isinstance(dataset, FASDataset):
            dataset.set_epoch(self._epoch, self.runner.seed)
            self.dataloader.sampler.seed = self.runner.seed  # a resume may have changed it


class _ScoringLoop:
    """A mixin that connects the model to the evaluator's ``PADMetric``."""

    runner: Runner
    evaluator: Any

    @property
    def pad_metric(self) -> PADMetric | None:
        return next((m for m in self.evaluator.metrics if isinstance(m, PADMetric)), None)

    @property
    def outcome(self) -> EvaluationOutput | None:
        """The result of ``PADMetric``, or None outside the main process."""
        return self.pad_metric.outcome if self.pad_metric and is_main_process() else None

    def run_iter(self, idx: int, data_batch: Any) -> None:
        model, metric = unwrap_model(self.runner), self.pad_metric
        if idx == 0 and metric and isinstance(model, FASClassifier):
            # An EMA hook swaps its weights in only after the loop has started.
            metric.planes = model.head.planes.detach().cpu().numpy().copy()
            metric.model_threshold = model.threshold
        super().run_iter(idx, data_batch)  # type: ignore[misc]


@LOOPS.register_module()
class FASValLoop(_ScoringLoop, ValLoop):
    """Score the held-out source clips and the target, save the scores, and select the threshold.

    Args:
        runner: The runner.
        dataloader: A loader or its config. Training skips validation if it is empty.
        evaluator: An evaluator or its config, usually ``PADMetric``.
        **options: Further arguments of ``ValLoop``.
    """

    def __init__(self, runner: Runner, dataloader: Any, evaluator: Any, **options: Any) -> None:
        loader = cache_batches(build_loader(runner, dataloader))
        super().__init__(runner, loader, evaluator, **options)
        self.is_enabled = len(loader) > 0

    def run(self) -> dict[str, float]:
        metrics, model = super().run(), unwrap_model(self.runner)
        if "val_eer" in metrics and (metadata := getattr(model, "metadata", None)):
            description = _describe_threshold(self.dataloader.dataset.metainfo)
            model.metadata = metadata.replace_validation_threshold(
                metrics["threshold"], description
            )
        if self.outcome and self.runner._train_loop is not None:
            results.save_evaluation(Path(self.runner.work_dir), self.runner.epoch, self.outcome)
        return metrics


def _describe_threshold(metainfo: dict[str, Any]) -> str:
    if "clips" in metainfo and (metainfo["clips"].subject[metainfo["held_out"]] != "").all():
        return "equal error on subjects held out of the sources"
    return "equal error on clips held out of the sources, whose people may be in training too"


@LOOPS.register_module()
class FASTestLoop(_ScoringLoop, TestLoop):
    """Score the target at the checkpoint's threshold, and save the scores and metrics.

    Args:
        runner: The runner.
        dataloader: A loader or its config.
        evaluator: An evaluator or its config, usually ``PADMetric``.
        **options: Further arguments of ``TestLoop``.

    Raises:
        UserError: From ``run``, if no checkpoint is loaded, the config differs from the
            checkpoint's, or the model was trained on the target.
    """

    def __init__(self, runner: Runner, dataloader: Any, evaluator: Any, **options: Any) -> None:
        super().__init__(runner, build_loader(runner, dataloader), evaluator, **options)

    def run(self) -> dict[str, float]:
        model = unwrap_model(self.runner)
        if not isinstance(model, FASClassifier):
            return super().run()
        if not (metadata := model.metadata):
            raise UserError("there is nothing to test: load an mmsafas checkpoint, or train first")
        protocol = get_resolved_config(self.runner).require_protocol()
        check_test_matches(self.runner, metadata)
        check_test_targets(metadata, protocol)
        metrics = super().run()
        if self.outcome:
            work_dir = Path(self.runner.work_dir)
            directory = work_directory.get_test_directory(work_dir, protocol.test_name)
            results.save_test(directory, metadata, protocol, self.outcome)
        return metrics
