"""Writes a run's results: the scores of each evaluation, and the final metrics."""

from copy import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.runner import Runner

from mmsafas.config.protocols import Protocol
from mmsafas.engine.loaders import unwrap_model
from mmsafas.engine.model_metadata import find_calibration_targets
from mmsafas.engine.run_state import hash_method, read_recipe, summarize_data
from mmsafas.engine.runner import get_resolved_config
from mmsafas.evaluation.metrics import evaluate_scores
from mmsafas.evaluation.pad_metric import EvaluationOutput
from mmsafas.evaluation.selection import (
    apply_rules,
    compute_metrics_by_target,
    get_score_path,
    read_evaluations,
)
from mmsafas.formats import work_directory
from mmsafas.formats.manifest import read_domain_metadata
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.formats.score_files import write_scores
from mmsafas.nn import Hyperplanes
from mmsafas.protocols.definitions import Definition
from mmsafas.utils import atomic

MAX_SAVED_FEATURES = 500  # per domain; enough for a plot


def compute_plane_cosine(runner: Runner) -> float:
    """Return the mean cosine between the model's hyperplanes, or 1 if it has none."""
    heads = (part for part in unwrap_model(runner).modules() if isinstance(part, Hyperplanes))
    return next((head.mean_cosine().item() for head in heads), 1.0)


def save_evaluation(work_dir: Path, epoch: int, outcome: EvaluationOutput) -> None:
    """Write the scores of ``epoch``, and a sample of each domain's features."""
    for part in ("val", "target"):
        if part in outcome.scores:
            write_scores(get_score_path(work_dir, epoch, part), outcome.scores[part])
        else:  # a run that died before its first checkpoint may have left one
            get_score_path(work_dir, epoch, part).unlink(missing_ok=True)
    clips = outcome.clips
    by_domain = (np.flatnonzero(clips.domain == name) for name in np.unique(clips.domain))
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.permutation(indices)[:MAX_SAVED_FEATURES] for indices in by_domain])
    with (
        atomic.replace_file(work_directory.get_features_path(work_dir, epoch)) as path,
        path.open("wb") as file,
    ):
        domains = np.array(clips.domain[rows].tolist())
        np.savez(file, features=outcome.features[rows], domain=domains, is_live=clips.is_live[rows])


def save_test(
    output_directory: Path, metadata: ModelMetadata, protocol: Protocol, outcome: EvaluationOutput
) -> None:
    """Write a test's ``scores.csv`` and ``metrics.json``."""
    write_scores(output_directory / "scores.csv", outcome.scores["target"])
    metrics = outcome.evaluation["target"] or {}
    description = _describe_run(metadata, replace(protocol, sources=metadata.sources))
    if len(protocol.targets) > 1:
        description["by_target"] = {
            name: evaluate_scores(
                outcome.scores["target"].select_domain(name), metrics["threshold"]
            )
            for name in protocol.targets
        }
    if metrics["threshold"] != metadata.threshold:
        description["threshold_source"] = "set in the config"
    else:
        description["calibrated_on"] = find_calibration_targets(metadata, protocol)
    atomic.write_json(output_directory / work_directory.METRICS_FILE, description | metrics)


def save_summary(
    runner: Runner, metadata: ModelMetadata, selected_epoch: int, logged: list[dict[str, float]]
) -> None:
    """Write ``metrics.json`` from the saved scores: the selected epoch, then every rule."""
    work_dir = Path(runner.work_dir)
    root = Path(get_resolved_config(runner).settings.data_root).expanduser()
    if metadata.protocol:
        protocol = Protocol.from_definition(root, Definition.from_dict(metadata.protocol))
    else:
        protocol = Protocol(root, metadata.sources, (metadata.target,) if metadata.target else ())
    history = read_evaluations(work_dir, [int(step["epoch"]) for step in logged])
    best = next((step for step in history if step["epoch"] == selected_epoch), None)
    val, target = (best["val"], best["target"]) if best else (None, None)
    recipe = read_recipe(work_dir)  # from the run's start: files may have changed since
    summary = {
        **_describe_run(metadata, protocol),
        **(target or {}),
        "rule": "source-val" if val else "last-epoch",
        "epoch": selected_epoch,
        "config": Path(runner.cfg.filename or "run").stem,
        "recipe": hash_method(runner.cfg, recipe),
        "data": summarize_data(recipe),
        "seed": runner.seed,
        "plane_cosine": compute_plane_cosine(runner),
        "val": val,
        "rules": apply_rules(history),
        "history": logged,
    }
    if len(protocol.targets) > 1 and history:
        summary["by_target"] = compute_metrics_by_target(
            work_dir, history, selected_epoch, protocol.targets
        )
    atomic.write_json(work_dir / work_directory.METRICS_FILE, summary)


def _describe_run(metadata: ModelMetadata, protocol: Protocol) -> dict[str, Any]:
    simulated_target = any(
        read_domain_metadata(protocol.root / t).simulated for t in protocol.targets
    )
    return {
        "protocol": protocol.name,
        "data_root": str(protocol.root.absolute()),
        "sources": metadata.sources,
        "suite": protocol.suite,
        "target": ", ".join(protocol.targets) or None,
        "simulated": metadata.simulated or simulated_target,
        "polarity": "scores are probabilities of live; accept at or above the threshold",
        "threshold": metadata.threshold,
        "threshold_source": metadata.threshold_source,
    }
