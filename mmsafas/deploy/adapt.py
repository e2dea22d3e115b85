"""Few-shot adaptation of a model to one camera, applied only if cross-validation shows a gain."""

from copy import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from mmsafas.augmentation.scenes import sample_scene_views
from mmsafas.deploy.calibrate import check_label_polarity
from mmsafas.deploy.correction import Correction, fit_to_both_classes, fit_to_live
from mmsafas.deploy.independence import group_duplicates, make_thumbnail, merge_groups
from mmsafas.deploy.labeled_data import DataOptions, LabeledData, Paths
from mmsafas.deploy.scoring import get_middle_views
from mmsafas.errors import UserError
from mmsafas.evaluation.probability import compute_live_probability
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.formats.scores import Scores
from mmsafas.inference.backends.network import make_face_views
from mmsafas.inference.backends.torch_network import TorchNetwork
from mmsafas.protocols.grouping import assign_folds

MIN_SAMPLES, MAX_SAMPLES = 6, 20_000
FOLD_COUNT = 4
#: Views with other distances and lighting keep the fit from depending on one recording's
#: conditions. These are their approximate total, and their maximum for one face.
_AUGMENTED_VIEW_COUNT, _MAX_AUGMENTED_PER_FACE = 160, 4
#: Without attacks, a higher threshold may reject this fraction of the held-out samples.
_TOLERATED_BPCER = 0.05


class UnsafeAdaptationError(UserError):
    """Rejecting fewer live samples would risk accepting more attacks."""


class _EncodedSamples(NamedTuple):
    """The acquired samples. The first view of each is not augmented."""

    features: np.ndarray  # (samples, views, channels), the input of the hyperplanes
    logits: np.ndarray  # (samples, views, hyperplanes)
    is_live: np.ndarray
    groups: np.ndarray  # indices that are equal within a recording or a subject
    is_named: np.ndarray  # the sample's recording or subject is known


def adapt(model: str | Path, data: Paths, out: str | Path, **options: Any) -> dict[str, Any]:
    """Write a model adapted to one camera, or the original if adapting shows no held-out gain.

    With attacks in ``data`` the hyperplanes change. Without them, the threshold may increase.

    Args:
        model: A checkpoint, or the name of a pretrained model.
        data: One or more prepared domains, live/spoof directories and CSV lists of the camera.
        out: The path of the new checkpoint.
        **options: How to read ``data``, as in ``evaluate``.

    Returns:
        What ``mmsafas adapt --json`` prints: whether the model was ``adapted``, the error rates
        ``held_out_before`` and ``held_out_after``, the threshold, and ``warnings``.

    Raises:
        UserError: ``out`` exists, ``model`` is a bundle, the sample count is out of range, the
            labels look swapped, or a lower BPCER would risk a higher APCER. Nothing is written.
    """
    if Path(out).exists():
        raise UserError(f"{out} exists already")
    labeled = LabeledData(model, data, DataOptions(**options))
    if not isinstance(network := labeled.network, TorchNetwork):
        raise UserError(f"the bundle {model} cannot be adapted; adapt its checkpoint, then export")
    if len(labeled) > MAX_SAMPLES:
        raise UserError(f"adapt takes up to {MAX_SAMPLES} samples, got {len(labeled)}; use train")
    labeled.get_threshold_detector()  # raises before any encoding
    samples, metadata = _encode_samples(labeled, network), network.metadata
    features, logits, is_live, *_ = samples
    scores, threshold = compute_live_probability(logits), metadata.threshold
    check_label_polarity(Scores.from_columns(scores[:, 0], is_live))

    def fit_correction(rows: np.ndarray) -> Correction:
        if is_live.all():
            return fit_to_live(logits[rows], threshold)
        return fit_to_both_classes(features[rows], logits[rows], is_live[rows], threshold)

    folds, is_independent = _assign_folds(samples)
    accepted = np.empty(scores.shape, bool)
    for fold in np.unique(folds):
        rows = folds == fold
        accepted[rows] = fit_correction(~rows).predict_accepted(features[rows], logits[rows])
    before, after = (_compute_error_rates(a, is_live) for a in (scores >= threshold, accepted))
    correction = fit_correction(np.ones(len(folds), bool))

    warnings, discarded_calibration = labeled.warnings.copy(), None
    if not is_independent:
        warnings.append(
            "a class has fewer than 2 named recordings or subjects, so the held-out samples may "
            "come from the recordings that were fitted, and their rates are optimistic"
        )
    if is_adapted := _is_safe_gain(before, after, threshold, correction.threshold):
        if metadata.threshold_origin == "calibration":
            discarded_calibration = source = metadata.threshold_source
            warnings.append(f"{out} loses the model's calibration ({source}); calibrate it again")
        metadata = _apply_correction(correction, network, labeled, not is_live.all())
    network.save(metadata, Path(out))
    return {
        "adapted": is_adapted,
        "out": str(out),
        "num_live": int(is_live.sum()),
        "num_attacks": int((~is_live).sum()),
        "failed": len(labeled) - len(folds),
        "held_out_before": before,
        "held_out_after": after,
        "threshold": metadata.threshold,
        "threshold_source": metadata.threshold_source,
        "discarded_calibration": discarded_calibration,
        "warnings": warnings,
    }


def _is_safe_gain(before: dict, after: dict, threshold: float, new_threshold: float) -> bool:
    """Compare held-out rates, and raise if the BPCER can improve only at a risk to the APCER."""
    if before["apcer"] is not None:  # with so few samples, augmented views are most of the evidence
        is_better = after["augmented_hter"] < before["augmented_hter"]
        if is_better and after["apcer"] > before["apcer"] and after["bpcer"] < before["bpcer"]:
            raise UnsafeAdaptationError(
                f"adapting would raise the held-out APCER from {before['apcer']:.1%} to "
                f"{after['apcer']:.1%}, for a BPCER of {after['bpcer']:.1%} instead of "
                f"{before['bpcer']:.1%}; add attacks from more recordings. Nothing was written"
            )
        return is_better and after["apcer"] <= before["apcer"]
    if new_threshold <= threshold and before["bpcer"] > _TOLERATED_BPCER:
        raise UnsafeAdaptationError(
            f"the threshold {threshold:.6g} rejects {before['bpcer']:.1%} of these live "
            f"samples, but live samples alone cannot show that a lower one is safe; add at least "
            f"{MIN_SAMPLES} attacks from this camera. Nothing was written"
        )
    return new_threshold > threshold and after["bpcer"] <= max(before["bpcer"], _TOLERATED_BPCER)


def _encode_samples(data: LabeledData, network: TorchNetwork) -> _EncodedSamples:
    """Encode the middle frame of each sample that has a face, with its augmented views."""
    views, head, rng = network.metadata.views, network.model.head, np.random.default_rng(0)
    view_count = np.clip(_AUGMENTED_VIEW_COUNT // max(1, len(data)), 1, _MAX_AUGMENTED_PER_FACE)

    def make_views(metadata: ModelMetadata, crop: Any, context: Any) -> list[np.ndarray]:
        images = list(make_face_views(metadata, crop, context))
        for _ in range(view_count):
            images += sample_scene_views(views, crop, context, rng)
        return images

    rows, batches, thumbnails = [], [], []
    for row, parts in enumerate(data.iterate_parts(1, make_views=make_views)):
        if images := get_middle_views(parts):
            rows.append(row)
            by_branch = [np.stack(images[branch :: len(views)]) for branch in range(len(views))]
            batches.append(network.extract_features(by_branch))
            thumbnails.append(make_thumbnail(images[0], views[0]))
    is_live = data.clips.is_live[rows]
    live_count, attack_count = is_live.sum(), (~is_live).sum()
    if live_count < MIN_SAMPLES or (attack_count < MIN_SAMPLES and not data.clips.is_live.all()):
        raise UserError(
            f"a face was acquired in {live_count} live samples and {attack_count} attacks; adapt "
            f"needs {MIN_SAMPLES} live samples, and either no attack or {MIN_SAMPLES}"
        )
    with torch.inference_mode():
        encoded = torch.cat(batches)
        logits, features = head.compute_logits(encoded), head.select_learned_features(encoded)
        features = torch.nn.functional.normalize(features) if head.normalise_features else features
    if not logits.isfinite().all():
        raise UserError("the model gives a score that is not finite")
    is_affine = head.scale is None and head.biases is not None  # else only the threshold changes
    by_sample = [
        tensor.unflatten(0, (len(rows), -1)).cpu().numpy()
        for tensor in (features[:, : is_affine * head.width], logits)
    ]
    subjects, recordings = data.subjects[rows], data.recordings[rows]
    groups = merge_groups(group_duplicates(np.array(thumbnails), is_live), subjects, recordings)
    is_named = (subjects != "") | (recordings != "")
    return _EncodedSamples(by_sample[0], by_sample[1], is_live, groups, is_named)


def _assign_folds(samples: _EncodedSamples) -> tuple[np.ndarray, bool]:
    """Return each sample's fold, and whether each class has several named groups."""
    folds, is_independent = assign_folds(samples.groups, samples.is_live, FOLD_COUNT), True
    for rows in filter(len, map(np.flatnonzero, (samples.is_live, ~samples.is_live))):
        if len(np.unique(folds[rows])) == 1:  # a single recording is split into two halves
            folds[rows] = 2 * np.arange(len(rows)) // len(rows)
        is_independent &= len(np.unique(samples.groups[rows][samples.is_named[rows]])) > 1
    return folds, is_independent


def _compute_error_rates(accepted: np.ndarray, is_live: np.ndarray) -> dict[str, Any]:
    """Compute the rates of ``(samples, views)`` decisions. The APCER pools the attack types."""
    live, attacks = accepted[is_live], accepted[~is_live]
    return {
        "bpcer": float(1 - live[:, 0].mean()),
        "apcer": float(attacks[:, 0].mean()) if len(attacks) else None,
        "augmented_hter": float(1 - live.mean() + attacks.mean()) / 2 if len(attacks) else None,
    }


@torch.no_grad()
def _apply_correction(
    correction: Correction, network: TorchNetwork, data: LabeledData, has_attacks: bool
) -> ModelMetadata:
    """Update the hyperplanes of ``network`` in place, and return its new metadata."""
    head = network.model.head
    if len(correction.weights):
        head.planes += torch.from_numpy(correction.weights).to(head.planes)
        head.biases += correction.bias
    caveat = "" if has_attacks else " from live samples alone, so the APCER is unknown"
    description = f"adapted to {', '.join(data.names)}{caveat}"
    metadata = data.record_threshold("adaptation", correction.threshold, description)
    return replace(metadata, simulated=metadata.simulated or data.simulated)
