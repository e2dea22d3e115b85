"""Evaluation of a model on labeled data, at its stored threshold and without a config."""

from collections.abc import Sequence
from copy import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from mmsafas.deploy.independence import name_independent_groups
from mmsafas.deploy.labeled_data import DataOptions, LabeledData, Paths
from mmsafas.deploy.scoring import score_data
from mmsafas.errors import UserError
from mmsafas.evaluation import metrics
from mmsafas.evaluation.comparison import compare_scores
from mmsafas.evaluation.intervals import compute_confidence_intervals
from mmsafas.evaluation.summary import (
    GROUP_NAMING_HINT,
    get_reversed_scores_warning,
    list_missing_intervals,
)
from mmsafas.faces.detection import YUNET_UNAVAILABLE_MESSAGE
from mmsafas.formats.csv_files import unify_spellings
from mmsafas.formats.score_files import BOB_COLUMNS, POLARITY_COLUMN, write_scores
from mmsafas.formats.scores import Scores, factorize_strings

MAX_LISTED_ERRORS = 10


def evaluate(
    model: str | Path,
    data: Paths,
    *,
    by: str | Sequence[str] | None = None,
    score_file: str | Path | None = None,
    against: str | Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Compute a model's metrics on labeled data, at the model's threshold.

    Args:
        model: A checkpoint, a bundle, or the name of a pretrained model.
        data: One or more prepared domains, live/spoof directories and CSV lists.
        by: One or more columns. Each value of a column gets separate metrics under the key
            ``by_columns``; those of the first column are also under ``by``.
        score_file: Where to write the scores. If writing fails, the result's ``score_file``
            is None and a warning gives the cause.
        against: A second model, for a paired comparison under the key ``comparison``.
        **options: How to read ``data``, named like the command's flags: ``split``,
            ``quality_gate``, ``cropped``, ``live_label``, ``subfolders``, ``detector``,
            ``yunet`` and ``device``.

    Returns:
        What ``mmsafas evaluate --json`` prints: the metrics as fractions, their confidence
            intervals, the worst errors, and ``warnings``.

    Raises:
        UserError: A column of ``by`` is missing, no sample can be scored, or ``score_file``
            exists and is not an mmsafas score file.
    """
    if score_file is not None:
        _check_replaceable(Path(score_file))
    labeled = LabeledData(model, data, DataOptions(**options))
    baseline = None if against is None else LabeledData(against, data, DataOptions(**options))
    clips, metadata, inferencer = labeled.clips, labeled.network.metadata, labeled.inferencer
    column_names = [by] if isinstance(by, str) else by or ()
    columns = {name: clips.get_column(name) for name in column_names}  # raises before any scoring

    scored = score_data(labeled)
    by_subject, by_recording = (
        replace(scored.scores, subject=name_independent_groups(scored.duplicates, *names))
        for names in ((labeled.subjects, labeled.recordings), (labeled.recordings,))
    )

    def compute_metrics(rows: np.ndarray) -> dict[str, Any]:
        result = metrics.evaluate_scores(
            scored.scores[rows], metadata.threshold, allow_one_class=True
        )
        # The recordings of a single subject still give intervals for that subject.
        candidates = [("recordings", by_recording)]
        if (labeled.subjects[rows] != "").any():
            candidates.insert(0, ("subjects", by_subject))
        for unit, scores in candidates:
            if intervals := compute_confidence_intervals(scores[rows], metadata.threshold):
                return result | {"intervals": intervals, "intervals_over": unit}
        return result | {"intervals": {}, "intervals_over": None}

    def compute_metrics_by(column: np.ndarray) -> dict[str, dict[str, Any]]:
        values, indices = factorize_strings(unify_spellings(column.tolist()))
        return {value: compute_metrics(indices == values.index(value)) for value in sorted(values)}

    result: dict[str, Any] = compute_metrics(np.arange(len(clips))) | {
        "threshold_source": inferencer.threshold_source,
        "detector": inferencer.detector_name if labeled.detects_raw_files else None,
        "model": str(model),
        "data": labeled.names,
        "simulated": labeled.simulated or metadata.simulated,
        "trained_on": labeled.trained_on,
        "calibrated_on": labeled.calibrated_on,
        "failure_reasons": scored.count_failure_reasons(),
        "worst_errors": _list_worst_errors(scored.scores, metadata.threshold),
        "score_file": None,
    }
    if columns:
        result["by_columns"] = {name: compute_metrics_by(columns[name]) for name in columns}
        result["by_column"], result["by"] = next(iter(result["by_columns"].items()))
    warnings = labeled.warnings.copy()
    if result["detector"] and inferencer.detector_is_fallback:
        warnings.append(
            f"faces were detected with the fallback, MTCNN: {YUNET_UNAVAILABLE_MESSAGE}"
        )
    if baseline is not None:
        thresholds = metadata.threshold, baseline.network.metadata.threshold
        paired = by_recording if result["intervals_over"] == "recordings" else by_subject
        comparison = compare_scores(paired, score_data(baseline).scores, *thresholds)
        result["comparison"] = {"a": str(model), "b": str(against), **comparison}
        warnings += [f"{against} was trained on {name}" for name in baseline.trained_on]
        warnings += [f"{against} was calibrated on {name}" for name in baseline.calibrated_on]
    if result["intervals_over"] == "recordings" and (labeled.subjects != "").any():
        warnings.append("each class has one subject, so the intervals hold only for that subject")
    if score_file is not None:
        extra = {"domain": clips.domain, "split": clips.split} | clips.columns
        try:
            write_scores(Path(score_file), scored.scores, extra | {"failure": scored.failure})
            result["score_file"] = str(score_file)
        except OSError as error:
            warnings.append(f"the score file {score_file} cannot be written: {error}")
    return result | {"warnings": warnings + _list_warnings(result)}


def _list_worst_errors(scores: Scores, threshold: float) -> list[dict[str, Any]]:
    return [
        {
            "sample": scores.key[row],
            "label": "live" if scores.is_live[row] else "spoof",
            "attack_type": scores.attack_type[row],
            "live_score": float(scores.score[row]),
        }
        for row in metrics.rank_errors(scores, threshold)[:MAX_LISTED_ERRORS]
    ]


def _list_warnings(result: dict[str, Any]) -> list[str]:
    subsets = [("", result)]
    for by_value in result.get("by_columns", {}).values():
        subsets += [(f"{value}: ", subset) for value, subset in by_value.items()]
    warnings = [prefix + text for prefix, s in subsets if (text := get_reversed_scores_warning(s))]
    warnings += [
        f"the model was calibrated on {name}, so the rates at its threshold are optimistic"
        for name in result["calibrated_on"]
    ]
    if missing := list_missing_intervals(result):
        warnings.append(
            f"no interval for {', '.join(missing)}: the data has too few independent recordings "
            f"or subjects ({GROUP_NAMING_HINT})"
        )
    return warnings


def _check_replaceable(path: Path) -> None:
    header = ",".join([*BOB_COLUMNS, POLARITY_COLUMN]).encode()
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(header)) != header:
                raise UserError(f"{path} is not an mmsafas score file; choose another name")


def find_unused_score_file(directory: Path) -> Path:
    """Return the first of ``scores_1.csv``, ``scores_2.csv`` and so on that does not exist."""
    return next(path for n in count(1) if not (path := directory / f"scores_{n}.csv").exists())
