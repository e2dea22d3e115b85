"""Threshold selection by cross-validation over the source cameras.

Subjects that are held out of a source share its camera, so a threshold that is selected on them
transfers poorly to a new camera.
"""

from copy import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from mmsafas.datasets import FASDataset
from mmsafas.engine.frozen.features import FeatureDataset, FoldDataset, has_frozen_encoders
from mmsafas.engine.frozen.fold_models import (
    FOLD_MODELS,
    copy_model,
    copy_with_state,
    get_trainable_state,
    hash_fold,
    score_table,
)
from mmsafas.engine.loaders import find_fas_dataset, unwrap_model
from mmsafas.engine.loops import FASValLoop
from mmsafas.engine.model_metadata import read_initial_lineage
from mmsafas.errors import UserError
from mmsafas.evaluation.metrics import evaluate_scores
from mmsafas.evaluation.selection import get_score_path
from mmsafas.formats.score_files import write_scores
from mmsafas.formats.scores import Scores
from mmsafas.models import FASClassifier
from mmsafas.models.losses.distillation import DistillationLoss
from mmsafas.protocols.grouping import assign_folds, get_group_names, index_groups
from mmsafas.protocols.holdout import get_holdout_group_names
from mmsafas.protocols.lineage import find_seen_domains
from mmsafas.protocols.subjects import get_subject_ids
from mmsafas.registry import LOOPS

#: The checkpoint key of the trainable state that ``load_from`` or an ``init_cfg`` provided.
INITIAL_STATE = "mmsafas_initial_state"


class FoldStateHook(Hook):
    """Record the initial state of a run, and store it and the fold models in checkpoints.

    Attributes:
        initial_state: None if training starts from ``untrained``, the model as it was built.
        seen_sources: The indices of the sources that the initial weights were trained on.
        fold_models: The states of the latest folds by ``hash_fold``, for a student's folds.
    """

    def __init__(self, untrained: FASClassifier) -> None:
        self.untrained = untrained
        self.initial_state: dict[str, Tensor] | None = None
        self.seen_sources: list[int] = []
        self.fold_models: dict[str, dict[str, Tensor]] = {}

    def before_train(self, runner: Runner) -> None:
        if runner.epoch > 0 or not (dataset := find_fas_dataset(runner.train_dataloader.dataset)):
            return
        state, untrained_state = map(get_trainable_state, (unwrap_model(runner), self.untrained))
        if not all(map(torch.equal, state.values(), untrained_state.values())):
            self.initial_state = state
        lineage = read_initial_lineage(runner)
        self.seen_sources = find_seen_domains(lineage, dataset.root, dataset.sources)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint[INITIAL_STATE] = self.initial_state, self.seen_sources
        checkpoint["meta"][FOLD_MODELS] = self.fold_models

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if runner._resume:
            self.initial_state, self.seen_sources = checkpoint.get(INITIAL_STATE, (None, []))

    def create_fold_model(self, domains: list[int]) -> FASClassifier:
        """Return a model for the sources ``domains``, with the run's initial weights."""
        if self.initial_state is None:  # random hyperplanes belong to no source
            return copy_model(self.untrained, range(len(domains)))
        return copy_model(copy_with_state(self.untrained, self.initial_state), domains)


@LOOPS.register_module()
class LeaveSourcesOutLoop(FASValLoop):
    """Select the threshold of a frozen model by cross-validation over its sources.

    Each fold trains a copy of the model without some sources, and scores those sources. The
    threshold is the equal error point of these scores. They come from the augmented views, where
    errors are frequent enough to locate it. A single source is split by subject or recording.

    The copies start from the run's initial weights, and a student's copies learn from a teacher
    that was not trained on their left-out samples. If the run holds out clips, by ``holdout`` or
    as ``dev`` rows, those select the threshold instead, as in ``FASValLoop``.

    Args:
        runner: The runner.
        *args: The ``dataloader`` and ``evaluator`` of ``FASValLoop``.
        folds: The number of folds.
        **options: Further arguments of ``FASValLoop``.

    Raises:
        UserError: The backbone is not frozen ``Branches``, or ``folds`` is less than 2.
    """

    def __init__(self, runner: Runner, *args: Any, folds: int = 3, **options: Any) -> None:
        super().__init__(runner, *args, **options)
        if not has_frozen_encoders(model := unwrap_model(runner)):
            raise UserError("LeaveSourcesOutLoop requires frozen Branches; use mmsafas.FASValLoop")
        if folds < 2:
            raise UserError(f"LeaveSourcesOutLoop requires folds >= 2, got {folds}")
        self.folds, self.is_enabled = folds, True
        self._state = FoldStateHook(copy_model(model, range(len(model.head.planes))))
        runner.register_hook(self._state)

    def run(self) -> dict[str, float]:
        runner, model = self.runner, unwrap_model(self.runner)
        if runner._train_loop is None or self.dataloader.dataset.metainfo["held_out"].any():
            return super().run()
        if not isinstance(features := runner.train_dataloader.dataset, FeatureDataset):
            raise UserError(
                "LeaveSourcesOutLoop requires train_dataloader.dataset to be a FASDataset without "
                f"a wrapper or PackInputs, got {type(features).__name__}"
            )
        scores, description = self._score_folds(features)
        fold_metrics = evaluate_scores(scores)
        threshold = fold_metrics["threshold"]
        assert model.metadata
        model.metadata = model.metadata.replace_validation_threshold(threshold, description)
        metrics = super().run() if len(self.dataloader) else {"threshold": threshold}
        if is_main_process():
            write_scores(get_score_path(Path(runner.work_dir), runner.epoch, "val"), scores)
        return metrics | {"val_eer": fold_metrics["eer"], "val_auc": fold_metrics["auc"]}

    def _score_folds(self, features: FeatureDataset) -> tuple[Scores, str]:
        """Return a score for each cached view of each left-out clip, and their description."""
        dataset, table, teacher = features.dataset, features.table, features.teacher
        clips, (folds, unit) = dataset.clips[dataset.clip_rows], self._assign_folds(dataset)
        description = f"equal error on {unit} left out in turn, in augmented views"
        is_seen = len(self._state.seen_sources) == len(dataset.sources)
        scores, lacks_teacher, self._state.fold_models = np.empty(table.shape[:3]), False, {}
        for fold in np.unique(folds[folds >= 0]):
            left_out, train_rows = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
            if len(np.unique(clips.is_live[train_rows])) < 2:
                raise UserError(
                    f"{dataset.sources} has too few subjects or recordings for {self.folds} folds; "
                    "add some, or set val_cfg.type=mmsafas.FASValLoop to keep the threshold at 0.5"
                )
            fold_key, logits = hash_fold(clips[left_out]), teacher.final if teacher else None
            if teacher and np.isin(dataset.domains[left_out], teacher.seen_sources).any():
                logits = teacher.by_fold.get(fold_key)
                lacks_teacher |= logits is None
            model = self._train_fold(features, train_rows, logits)
            scores[left_out] = score_table(model, table, left_out)
            if not is_seen:
                self._state.fold_models[fold_key] = get_trainable_state(model)
        if lacks_teacher:
            description += "; without the teacher where it had seen them"
        if is_seen:
            description += "; optimistic, since the initial weights had seen them"
        by_clip = Scores.from_columns(
            np.zeros(len(clips)),
            clips.is_live,
            attack_type=clips.attack_type,
            subject=get_group_names(clips, get_subject_ids(dataset.root, clips)),
            key=clips.domain + "/" + clips.key,
        )
        rows = np.flatnonzero(folds >= 0)
        by_view = by_clip[np.repeat(rows, scores[0].size)]
        labels = table[..., 0][rows].ravel() == 1  # a pipeline may simulate attacks
        return replace(by_view, score=scores[rows].ravel(), is_live=labels), description

    def _assign_folds(self, dataset: FASDataset) -> tuple[np.ndarray, str]:
        """Return each sample's fold, or -1 if it is never left out, and the unit of the folds."""
        if len(dataset.sources) == 1:
            clips = dataset.clips[dataset.clip_rows]
            groups = index_groups(get_holdout_group_names(dataset.root, clips))
            unit = "subjects" if (clips.subject != "").all() else "recordings or images"
            return assign_folds(groups, clips.is_live, self.folds), unit
        # A source that the initial weights were trained on does not represent a new camera.
        sources = np.arange(len(dataset.sources))
        unseen = np.setdiff1d(sources, self._state.seen_sources)
        left_out = unseen if len(unseen) else sources
        folds = np.full(len(sources), -1)
        folds[left_out] = np.arange(len(left_out)) % self.folds
        return folds[dataset.domains], "source cameras"

    def _train_fold(
        self, features: FeatureDataset, rows: np.ndarray, teacher_logits: np.ndarray | None
    ) -> FASClassifier:
        runner, rng = self.runner, np.random.default_rng(self.runner.seed)
        batch_size = runner.train_dataloader.batch_size * runner.world_size
        batches = FoldDataset(features, rows, teacher_logits, batch_size, rng)
        model = self._state.create_fold_model(batches.domains.tolist())
        for name, loss in list(model.losses.items()):
            if teacher_logits is None and isinstance(loss, DistillationLoss):
                del model.losses[name]
        runner.train_loop.train_fold_model(model, batches)
        return model.eval()
