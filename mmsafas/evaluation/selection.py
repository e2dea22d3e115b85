"""Model selection: the rules that determine which epoch's metrics a run reports."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from mmsafas.evaluation.metrics import evaluate_scores
from mmsafas.formats.score_files import read_scores
from mmsafas.formats.scores import Scores

#: Used when nothing is held out of the sources, so that the target still has no influence.
DEFAULT_THRESHOLD = 0.5
RULES = {
    "source-val": "checkpoint and threshold selected on data held out of the sources",
    "last-10": "mean of the last 10 evaluations; the threshold is selected on the target",
    "oracle": "best epoch on the target; checkpoint and threshold are selected on the target",
}


class Evaluation(TypedDict):
    """One evaluation's metrics on the held-out sources and on the target, where they exist."""

    epoch: int
    threshold: float
    val: dict[str, Any] | None
    target: dict[str, Any] | None


def get_score_path(work_dir: Path, epoch: int, part: str) -> Path:
    """Return the score file of ``epoch``, for the ``part`` ``"val"`` or ``"target"``."""
    return work_dir / "scores" / f"epoch_{epoch:04d}_{part}.csv"


def evaluate_epoch(
    epoch: int, val: Scores | None, target: Scores | None, fallback: float = DEFAULT_THRESHOLD
) -> Evaluation:
    """Select the threshold on ``val``, or else use ``fallback``, and apply it to ``target``."""
    val_metrics = None if val is None else evaluate_scores(val)
    threshold = val_metrics["threshold"] if val_metrics else fallback
    target_metrics = None if target is None else evaluate_scores(target, threshold)
    return Evaluation(epoch=epoch, threshold=threshold, val=val_metrics, target=target_metrics)


def read_evaluations(work_dir: Path, epochs: Sequence[int]) -> list[Evaluation]:
    """Recompute a run's evaluations from its saved scores."""

    def read_part(epoch: int, part: str) -> Scores | None:
        path = get_score_path(work_dir, epoch, part)
        return read_scores(path, with_identifiers=False) if path.exists() else None

    return [
        evaluate_epoch(epoch, read_part(epoch, "val"), read_part(epoch, "target"))
        for epoch in epochs
    ]


def compute_metrics_by_target(
    work_dir: Path, history: Sequence[Evaluation], selected_epoch: int, targets: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Compute each target's metrics and ``rules``, as if it were the run's only target."""
    target_scores = [
        read_scores(get_score_path(work_dir, step["epoch"], "target")) for step in history
    ]
    results = {}
    for target in targets:
        steps: list[Evaluation] = [
            {**step, "target": evaluate_scores(scores.select_domain(target), step["threshold"])}
            for step, scores in zip(history, target_scores, strict=True)
        ]
        selected_metrics = next(
            step["target"] or {} for step in steps if step["epoch"] == selected_epoch
        )
        results[target] = selected_metrics | {"rules": apply_rules(steps)}
    return results


def rank_source_validation(
    epoch: int, val_eer: float = 0.0, val_auc: float = 0.0
) -> tuple[float, float, int]:
    """Return a key whose maximum has the lowest EER, then the highest AUC, then the last epoch."""
    return -round(val_eer, 12), round(val_auc, 12), epoch


def apply_rules(history: Sequence[Evaluation]) -> dict[str, dict[str, Any]]:
    """Return the target's ``hter``, ``auc`` and ``tpr95``, and the ``epochs``, under each rule."""
    targets = {step["epoch"]: step["target"] for step in history if step["target"]}
    if not targets:
        return {}

    def average_epochs(epochs: list[int], hter: str) -> dict[str, Any]:
        names = {"hter": hter, "auc": "auc", "tpr95": "paper_tpr95"}
        means = {k: float(np.mean([targets[e][name] for e in epochs])) for k, name in names.items()}
        return {**means, "epochs": epochs}

    oracle_epoch = max(targets, key=lambda e: targets[e]["auc"] - targets[e]["paper_hter"])
    rules = {}
    if val_by_epoch := {step["epoch"]: step["val"] for step in history if step["val"]}:
        ranks = (rank_source_validation(e, m["eer"], m["auc"]) for e, m in val_by_epoch.items())
        rules["source-val"] = average_epochs([max(ranks)[-1]], "hter")
    rules["last-10"] = average_epochs(list(targets)[-10:], "paper_hter")
    rules["oracle"] = average_epochs([oracle_epoch], "paper_hter")
    return rules
