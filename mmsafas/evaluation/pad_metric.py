"""Presentation attack detection metrics as an MMEngine metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric

from mmsafas.errors import UserError
from mmsafas.evaluation.diagnostics import compute_alignment, compute_separability
from mmsafas.evaluation.selection import DEFAULT_THRESHOLD, Evaluation, evaluate_epoch
from mmsafas.formats.manifest import Clip, Clips
from mmsafas.formats.scores import Scores, average_by_video
from mmsafas.protocols.grouping import get_group_names
from mmsafas.registry import METRICS

LOGGED_METRICS = ("auc", "hter", "eer", "acer", "paper_hter", "paper_tpr95", "failure_to_acquire")


@dataclass
class EvaluationOutput:
    """The full result of an evaluation, which the loops save."""

    evaluation: Evaluation
    scores: dict[str, Scores]  # with the keys "val" and "target"
    clips: Clips
    features: np.ndarray  # of each clip's first frame


@METRICS.register_module()
class PADMetric(BaseMetric):
    """Computes metrics per clip on a ``FASDataset``, and per image on any other data set.

    Label 1 is live. Clips that are held out of the sources give ``val_eer`` and ``val_auc``,
    and their equal-error ``threshold`` is applied to the target. The target gives ``auc``,
    ``hter``, ``eer``, ``acer``, ``paper_hter``, ``paper_tpr95`` and ``failure_to_acquire``,
    and, if the head provides features, ``s_sep`` and ``s_align``.

    Args:
        threshold: The threshold to use if no clip is held out. Defaults to the checkpoint's.
        **base_options: The arguments of MMEngine's ``BaseMetric``.

    Raises:
        UserError: If a score is not finite, or a class has no sample.
    """

    default_prefix = ""

    def __init__(self, threshold: float | None = None, **base_options: Any) -> None:
        # Despite its name, "gpu" gathers over the process group; "cpu" goes through pickle files.
        super().__init__(**{"collect_device": "gpu", **base_options})
        self.threshold = threshold
        # Set by the loop, because MMEngine does not pass the model to a metric.
        self.model_threshold = DEFAULT_THRESHOLD
        self.planes: np.ndarray | None = None
        self.outcome: EvaluationOutput | None = None

    def process(self, data_batch: dict[str, Any], data_samples: Sequence[dict[str, Any]]) -> None:
        # One array for each frame, because MMEngine traverses any container that it collects.
        rows = []
        for sample in data_samples:
            score = sample["live_score"] if "live_score" in sample else sample["pred_score"][1]
            rows.append((sample.get("clip", -1), int(sample["gt_label"]), float(score)))
        features = [sample.get("feature", ()) for sample in data_samples]
        # The features stay float32, so each float64 of `rows` is stored as two float32 columns.
        columns = np.array(rows, np.float64).view(np.float32), np.array(features, np.float32)
        self.results += list(np.hstack(columns))

    def compute_metrics(self, results: list[np.ndarray]) -> dict[str, float]:
        packed = np.array(results)
        table, features = packed[:, :6].copy().view(np.float64), packed[:, 6:]
        clip, frame_scores = table[:, 0].astype(int), table[:, 2]
        if "clips" in (self.dataset_meta or {}):
            clips, held_out = self.dataset_meta["clips"], self.dataset_meta["held_out"]
        else:  # any other data set: each image is a sample of the target
            labels = enumerate(table[:, 1] == 1)
            clips = Clips.from_rows([Clip(str(index), live) for index, live in labels], "target")
            clip, held_out = np.arange(len(clips)), np.zeros(len(clips), bool)
        if np.isnan(frame_scores).any():
            key = clips.key[clip[np.isnan(frame_scores).argmax()]]
            raise UserError(f"the model gives a non-finite score for {key}; it has diverged")
        # Different sources may use the same subject IDs.
        scopes = np.where(held_out & (clips.subject != ""), clips.domain + "/", "")
        scores = Scores.from_columns(
            average_by_video(frame_scores, clip, len(clips)),
            clips.is_live,
            attack_type=clips.attack_type,
            subject=get_group_names(clips, scopes + clips.subject),
            key=clips.domain + "/" + clips.key,
        )
        masks = {"val": held_out, "target": ~held_out}
        parts = {part: scores[rows] for part, rows in masks.items() if rows.any()}
        fallback = self.model_threshold if self.threshold is None else self.threshold
        evaluation = evaluate_epoch(0, parts.get("val"), parts.get("target"), fallback)
        scored_clips, first_frame = np.unique(clip, return_index=True)
        self.outcome = EvaluationOutput(
            evaluation, parts, clips[scored_clips], features[first_frame]
        )

        metrics = {"threshold": evaluation["threshold"]}
        if val := evaluation["val"]:
            metrics |= {"val_eer": val["eer"], "val_auc": val["auc"]}
        if target := evaluation["target"]:
            metrics |= {name: target[name] for name in LOGGED_METRICS}
            is_target = ~held_out[clip]
            features, is_live = features[is_target], clips.is_live[clip[is_target]]
            if features.size:  # mmpretrain's heads provide none
                metrics["s_sep"] = compute_separability(features, is_live)
            if self.planes is not None:
                metrics["s_align"] = compute_alignment(features, is_live, self.planes)
        return metrics
