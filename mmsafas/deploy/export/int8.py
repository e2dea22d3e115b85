"""Int8 quantization by ONNX Runtime, accepted only if it is faster and equally accurate."""

import logging
import shutil
from copy import replace
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import timeit
from types import SimpleNamespace
from typing import Any

import numpy as np
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

from mmsafas.deploy.labeled_data import DataOptions, LabeledData, Paths
from mmsafas.errors import UserError
from mmsafas.inference.backends.bundle import GRAPH, Bundle, list_input_names, write_bundle_metadata
from mmsafas.inference.backends.network import FaceViews, score_faces

MIN_SPEEDUP = 1.1
#: The largest allowed increase of the APCER and of the BPCER.
MAX_ERROR_INCREASE = 0.005
#: The largest allowed mean score change. Unlike the error rates, it is informative on few samples.
MAX_DRIFT = 0.02
MIN_SAMPLES_PER_CLASS = 10
_CALIBRATION_FACE_COUNT = 64
# Weights have 7 bits, since 8 would overflow on a CPU without VNNI and change its scores.
_WEIGHT_OPTIONS: dict[str, Any] = {"per_channel": True, "reduce_range": True}


@dataclass(frozen=True)
class Int8Report:
    """A comparison of an int8 graph with the float graph. Each rate is ``(float, int8)``."""

    speedup: float
    sample_count: int
    changed_count: int
    drift: float
    apcer: tuple[float, float]
    bpcer: tuple[float, float]
    was_calibrated: bool

    @property
    def passed(self) -> bool:
        increases = (after - before for before, after in (self.apcer, self.bpcer))
        return self.drift <= MAX_DRIFT and max(increases) <= MAX_ERROR_INCREASE

    def __str__(self) -> str:
        return (
            f"{self.changed_count} of {self.sample_count} decisions change, scores move by "
            f"{self.drift:.4f} on average, the APCER goes from {self.apcer[0]:.1%} to "
            f"{self.apcer[1]:.1%} and the BPCER from {self.bpcer[0]:.1%} to {self.bpcer[1]:.1%}"
        )


def quantize_bundle(directory: Path, paths: Paths, options: DataOptions) -> Int8Report:
    """Replace a bundle's graph with the fastest int8 graph that passes on the data, or raise."""
    data, original = LabeledData(directory, paths, options), Bundle(directory)
    faces, metadata = _select_calibration_faces(data), original.metadata
    if metadata.threshold_origin == "calibration":  # its error bound is for the float scores
        description = (
            f"calibrated on {', '.join(metadata.threshold_data)} before int8 quantization; "
            "calibrate this bundle for an error bound"
        )
        metadata = replace(metadata, threshold_source=description)
    with TemporaryDirectory() as temporary:
        candidates = _write_candidates(original, faces, Path(temporary))
        speedups = {bundle: _measure_speedup(original, bundle, faces[0]) for bundle in candidates}
        reason = f"int8 is no faster for this model on this machine ({max(speedups.values()):.2f}x)"
        for candidate, speedup in sorted(speedups.items(), key=lambda item: -item[1]):
            if speedup < MIN_SPEEDUP:
                break
            if (report := _compare_scores(data, candidate, speedup)).passed:
                shutil.copyfile(candidate.directory / GRAPH, directory / GRAPH)
                write_bundle_metadata(directory, metadata)
                return report
            reason = f"int8 is less accurate: {report}"
    raise UserError(f"{reason}; no bundle was written")


def _write_candidates(original: Bundle, faces: list[FaceViews], parent: Path) -> list[Bundle]:
    """Return a bundle with int8 matrix products, and another with int8 convolutions."""
    names, graph = list_input_names(original.metadata), original.directory / GRAPH
    feeds = (dict(zip(names, (view[None] for view in face), strict=True)) for face in faces)
    dynamic, static = (
        shutil.copytree(original.directory, parent / n) for n in ("dynamic", "static")
    )
    logging.disable(logging.WARNING)  # the root logger recommends steps that the export has done
    try:
        # A transformer's activations vary too much for static ranges.
        quantize_dynamic(graph, dynamic / GRAPH, ["MatMul"], **_WEIGHT_OPTIONS)
        quantize_static(
            graph,
            static / GRAPH,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
            activation_type=QuantType.QUInt8,
            **_WEIGHT_OPTIONS,
        )
    finally:
        logging.disable(logging.NOTSET)
    for directory in (dynamic, static):
        write_bundle_metadata(directory, original.metadata)
    return [Bundle(dynamic), Bundle(static)]


def _select_calibration_faces(data: LabeledData) -> list[FaceViews]:
    """Return evenly spaced faces, since ``data`` is usually sorted by class."""
    step = -(-len(data) // _CALIBRATION_FACE_COUNT)
    faces: list[FaceViews] = []
    class_counts = np.zeros(2, int)
    for row, sample in enumerate(data):
        class_counts[int(data.clips.is_live[row])] += bool(sample.views)
        if sample.views and len(faces) * step <= row:
            faces.append(sample.views[0])
    if class_counts.min() < MIN_SAMPLES_PER_CLASS:
        raise UserError(
            f"checking int8 needs {MIN_SAMPLES_PER_CLASS} usable samples of each class, got "
            f"{class_counts[1]} live samples and {class_counts[0]} attacks"
        )
    return faces


def _measure_speedup(original: Bundle, candidate: Bundle, face: FaceViews) -> float:
    """Compare the minimum times of alternating runs, which other processes affect least."""
    calls = [partial(score_faces, bundle, [face]) for bundle in (original, candidate)]
    before, after = np.min([[timeit(call, number=1) for call in calls] for _ in range(12)], axis=0)
    return float(before / after)


def _compare_scores(data: LabeledData, candidate: Bundle, speedup: float) -> Int8Report:
    networks = data.network, candidate
    pairs_by_row = {
        row: [
            sample.combine_scores(score_faces(network, sample.views).tolist())
            for network in networks
        ]
        for row, sample in enumerate(data)
        if sample.views
    }
    scores = np.array([*pairs_by_row.values()], float)  # None becomes NaN, which fails MAX_DRIFT
    is_live, accepted = data.clips.is_live[[*pairs_by_row]], scores >= candidate.metadata.threshold
    return Int8Report(
        speedup,
        sample_count=len(scores),
        changed_count=int((accepted[:, 0] != accepted[:, 1]).sum()),
        drift=float(np.abs(np.diff(scores)).mean()),
        apcer=tuple(accepted[~is_live].mean(0).tolist()),
        bpcer=tuple((~accepted[is_live]).mean(0).tolist()),
        was_calibrated=candidate.metadata.threshold_origin == "calibration",
    )
