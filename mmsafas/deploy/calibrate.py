"""Threshold calibration for one camera, with the error bound that the data supports."""

import math
from copy import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmsafas.deploy.independence import name_independent_groups
from mmsafas.deploy.labeled_data import DataOptions, LabeledData, Paths
from mmsafas.deploy.scoring import score_data
from mmsafas.errors import UserError
from mmsafas.evaluation.metrics import evaluate_scores
from mmsafas.evaluation.summary import (
    GROUP_NAMING_HINT,
    describe_bound,
    get_reversed_scores_warning,
)
from mmsafas.evaluation.thresholds import (
    MAX_LOOSENED_APCER,
    Request,
    count_required_groups,
    select_threshold,
)
from mmsafas.formats.scores import Scores
from mmsafas.inference.backends.bundle import is_starter

#: An AUC under this is an error for any sample count.
SWAPPED_AUC = 0.25
#: The maximum number of scored frames of a prepared clip.
MAX_FRAMES = 24


def calibrate(
    model: str | Path,
    domain: Paths,
    apcer: float | None = None,
    out: str | Path | None = None,
    *,
    bpcer: float | None = None,
    observed: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Store a threshold that meets ``apcer`` for every attack type, or ``bpcer``.

    Args:
        model: A checkpoint, a bundle, or the name of a pretrained model.
        domain: One or more prepared domains, live/spoof directories and CSV lists.
        apcer: The allowed fraction of accepted attacks. Pass either this or ``bpcer``.
        out: The path of a calibrated copy. If None, ``model`` is changed in place.
        bpcer: The allowed fraction of rejected live samples.
        observed: Meet the request with the observed rate, instead of its 95% upper bound.
        **options: How to read ``domain``, as in ``evaluate``.

    Returns:
        What ``mmsafas calibrate --json`` prints: the metrics at the new threshold, the 95%
            upper bounds that the data supports, and ``warnings``.

    Raises:
        UserError: A required class is missing, the labels look swapped, ``bpcer`` needs a
            lower threshold than the attacks support, or the bound exceeds the request and
            ``out`` is None. Nothing is written.
    """
    request = _parse_request(apcer, bpcer, observed)
    if out is not None and Path(out).exists():
        raise UserError(f"{out} exists already")
    if out is None and is_starter(model):
        raise UserError(f"{model} cannot be changed in place; write a copy with --out")
    data = LabeledData(model, domain, DataOptions(**options))
    detector, previous_threshold = data.get_threshold_detector(), data.network.metadata.threshold
    _check_classes(data.clips.is_live, request, "the data has")
    scored = score_data(data, MAX_FRAMES)
    groups = name_independent_groups(scored.duplicates, data.subjects, data.recordings)
    is_acquired = ~np.isnan(scored.scores.score)
    scores = replace(scored.worst_scores, subject=groups)
    _check_classes(scores.is_live[is_acquired], request, "a face was acquired in")
    polarity_warning = check_label_polarity(scored.scores)

    calibration = select_threshold(scores[is_acquired], request, previous_threshold)
    result: dict[str, Any] = evaluate_scores(
        scores, calibration.threshold, allow_one_class=True
    ) | {
        "apcer_upper_bound": calibration.apcer_upper_bound,
        "bpcer_upper_bound": calibration.bpcer_upper_bound,
        "bounds_over": "subjects" if (data.subjects != "").all() else "recordings",
        "independent_samples": calibration.group_counts,
        "failure_reasons": scored.count_failure_reasons(),
        "previous_threshold": previous_threshold,
        "threshold_detector": detector,
    }
    result["supported"] = (result[f"{request.rate}_upper_bound"] or math.inf) <= request.limit
    shortfalls = _describe_shortfalls(request, calibration.group_counts)
    _check_request_met(request, result, shortfalls, in_place=out is None)

    data_name = ", ".join(data.names) + (f" ({options['split']})" if options.get("split") else "")
    result["threshold_source"] = source = _describe_calibration(data_name, request, result)
    metadata = data.record_threshold("calibration", calibration.threshold, source)
    data.network.save(metadata, None if out is None else Path(out))
    warnings = data.warnings + shortfalls + ([polarity_warning] if polarity_warning else [])
    if result["bpcer"] > 0.5:
        warnings.append(
            f"this threshold rejects {result['bpcer']:.0%} of live samples; check the labels of "
            "the highest attacks with `mmsafas evaluate`, pass --observed, or run `mmsafas adapt`"
        )
    if calibration.is_loosening_blocked:
        warnings.append(
            f"a threshold below {calibration.threshold:.6g} would reject fewer live samples, but "
            "there are too few independent attacks to show that it is safe"
        )
    return result | {"warnings": warnings}


def _parse_request(apcer: float | None, bpcer: float | None, observed: bool) -> Request:
    if apcer is not None and bpcer is None:
        request = Request("apcer", apcer, observed)
    elif bpcer is not None and apcer is None:
        request = Request("bpcer", bpcer, observed)
    else:
        raise UserError(f"pass exactly one of apcer and bpcer, got {apcer} and {bpcer}")
    if not 0 < request.limit < 1:
        raise UserError(f"{request.rate} must be in (0, 1), as in 0.01, got {request.limit:g}")
    return request


def _check_classes(is_live: np.ndarray, request: Request, prefix: str) -> None:
    if not is_live.any():
        raise UserError(f"{prefix} no live sample, so the BPCER cannot be measured")
    if request.rate == "apcer" and is_live.all():
        raise UserError(f"{prefix} no attack; with only live samples, pass --bpcer")


def check_label_polarity(scores: Scores) -> str | None:
    """Raise if the AUC is clearly below 0.5, and return a warning if it is slightly below."""
    metrics = evaluate_scores(scores, 0.5, allow_one_class=True)
    if (auc := metrics["auc"]) is None:
        return None
    live_count, attack_count = metrics["num_live"], metrics["num_attacks"]
    chance_deviation = math.sqrt((live_count + attack_count + 1) / (12 * live_count * attack_count))
    if auc < max(SWAPPED_AUC, 0.5 - 2 * chance_deviation):
        raise UserError(
            f"the attacks score higher than the live samples (AUC {auc:.2f}); the labels look "
            "swapped, or the model does not work on this camera. The model is unchanged"
        )
    return get_reversed_scores_warning(metrics)


def _check_request_met(
    request: Request, result: dict[str, Any], shortfalls: list[str], in_place: bool
) -> None:
    needs_bound = in_place and not request.observed and not result["supported"]
    if result[request.rate] > request.limit + 1e-9 or (needs_bound and not shortfalls):
        raise UserError(
            f"a BPCER of {request.limit:g} needs a threshold below {result['threshold']:.6g}, "
            f"which rejects {result['bpcer']:.1%} of these live samples. Lowering it needs attacks "
            f"that bound the APCER within {MAX_LOOSENED_APCER:g}: at least "
            f"{count_required_groups(MAX_LOOSENED_APCER)} recordings or subjects of each type, or "
            "fewer with a higher --apcer. The model is unchanged"
        )
    if needs_bound:
        raise UserError(
            f"{'; '.join(shortfalls)}. The model is unchanged. To meet the rate on these samples "
            "only, write a copy with --out, or pass --observed"
        )


def _describe_calibration(data_name: str, request: Request, result: dict[str, Any]) -> str:
    """Return the metadata's ``threshold_source``, which every later result displays."""
    rate, limit, observed = request
    article = "an observed" if observed else "an" if rate == "apcer" else "a"
    claim = describe_bound(result, rate)
    if not result["supported"]:
        claim = f"met on these samples only; {claim}"
    if result["apcer"] is None:
        claim += "; the APCER is unknown, since no attack was seen"
    return f"calibrated on {data_name} for {article} {rate.upper()} of {limit:g}: {claim}"


def _describe_shortfalls(request: Request, group_counts: dict[str, int]) -> list[str]:
    required = count_required_groups(request.limit)
    counts = [f"{name} has {count}" for name, count in group_counts.items() if count < required]
    message = (
        f"bounding the {request.rate.upper()} within {request.limit:g} needs {required} "
        f"independent recordings or subjects, but {', '.join(counts)} ({GROUP_NAMING_HINT})"
    )
    return [message] if counts else []
