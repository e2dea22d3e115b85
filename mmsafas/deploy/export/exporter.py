"""Export of a checkpoint to an ONNX bundle, verified against PyTorch before it is written."""

import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from mmsafas.augmentation.attacks import ATTACKS, to_bytes
from mmsafas.deploy.labeled_data import DataOptions, Paths
from mmsafas.errors import UserError
from mmsafas.evaluation.probability import compute_live_probability
from mmsafas.faces.detection import YuNet, find_yunet_weights, require_yunet_weights
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.inference.backends import bundle
from mmsafas.inference.backends.torch_network import TorchNetwork
from mmsafas.models import FASClassifier
from mmsafas.utils import atomic

if TYPE_CHECKING:
    from mmsafas.deploy.export.int8 import Int8Report

SCORE_TOLERANCE = 1e-4


class ExportResult(NamedTuple):
    """The outcome of ``export``.

    Attributes:
        difference: The largest difference between the float graph's scores and PyTorch's.
        lacks_yunet: The model would use YuNet, but its weights were unavailable.
        int8: The comparison of the int8 graph with the float graph, if it was quantized.
    """

    difference: float
    lacks_yunet: bool
    int8: Int8Report | None


class NormalizingModel(nn.Module):
    """Maps uint8 RGB views, ``(batch, size, size, 3)``, to logits and live probabilities."""

    def __init__(self, model: FASClassifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, views: list[Tensor]) -> tuple[Tensor, Tensor]:
        statistics = self.model.data_preprocessor
        mean, std = statistics.mean[:, None, None], statistics.std[:, None, None]
        images = [(view.permute(0, 3, 1, 2).float() - mean) / std for view in views]
        logits = self.model(images if len(images) > 1 else images[0])
        return logits, logits.sigmoid().mean(1)


def export(
    checkpoint: str | Path,
    out: str | Path,
    yunet: str | Path | None = None,
    int8: Paths | None = None,
    **data_options: Any,
) -> ExportResult:
    """Export a checkpoint as a bundle: an ONNX graph, its metadata and its face detector.

    Args:
        checkpoint: A checkpoint file, or the name of a pretrained model.
        out: The bundle's directory, which must be absent or empty.
        yunet: A file with YuNet's weights, instead of the hub's.
        int8: Labeled data. If given, the graph is quantized and checked on this data.
        **data_options: How to read ``int8``, as in ``evaluate``.

    Returns:
        A named tuple of ``difference``, the float graph's largest score difference from PyTorch;
        ``lacks_yunet``, True if YuNet's weights were unavailable; and ``int8``, the report of
        the quantization or None.

    Raises:
        UserError: ``out`` is not empty, the graph differs from the model, or the int8 graph is
            no faster or is less accurate. No bundle is written.
    """
    out = Path(out)
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise UserError(f"exporting needs {', '.join(missing)}; install the extra `export`")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} exists already; choose a new directory")
    from mmsafas.deploy.export import graph_tuning  # these import the extra's packages
    from mmsafas.deploy.export.int8 import quantize_bundle

    network = TorchNetwork(Path(checkpoint), "cpu")
    metadata, detector = network.metadata, _get_required_detector(network.metadata)
    if yunet or detector == "yunet":
        yunet_weights: Path | None = require_yunet_weights(yunet)
    else:
        yunet_weights = None if detector else find_yunet_weights()
    with atomic.create_directory(out) as staging:
        if yunet_weights:
            YuNet(yunet_weights)  # raises if the file is not YuNet
            graph_tuning.save_with_dynamic_input_size(yunet_weights, staging / bundle.YUNET)
        probes = [_make_probe_images(view.size) for view in metadata.views]
        _write_graph(network, probes, staging / bundle.GRAPH)
        graph_tuning.optimize_graph(staging / bundle.GRAPH)
        bundle.write_bundle_metadata(staging, metadata)
        difference = _verify_bundle(bundle.Bundle(staging), network, probes)
        report = quantize_bundle(staging, int8, DataOptions(**data_options)) if int8 else None
    return ExportResult(difference, not (yunet_weights or detector), report)


def _get_required_detector(metadata: ModelMetadata) -> str | None:
    """Return the detector that the threshold or the crops depend on, or None if neither does."""
    if metadata.needs_crop:
        return metadata.threshold_detector or metadata.crop_rule.detector
    return metadata.threshold_detector or ("yunet" if metadata.has_camera_threshold else None)


def _write_graph(network: TorchNetwork, probes: list[np.ndarray], path: Path) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                NormalizingModel(network.model).eval(),
                ([torch.from_numpy(images[:2]) for images in probes],),
                path,
                input_names=bundle.list_input_names(network.metadata),
                output_names=bundle.OUTPUTS,
                dynamic_shapes=([{0: torch.export.Dim.DYNAMIC}] * len(probes),),
                external_data=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"the model cannot be exported to ONNX: {cause}") from error


def _make_probe_images(size: int) -> np.ndarray:
    """Return random color images of several frequencies, each also with every simulated attack."""
    rng, images = np.random.default_rng(0), []
    for grid_size in (2, 5, 12, 40):
        image = cv2.resize(rng.random((grid_size, grid_size, 3), np.float32), (size, size))
        images += [image, *(attack(image, rng) for attack in ATTACKS.values())]
    return np.stack([to_bytes(image) for image in images])


def _verify_bundle(actual: bundle.Bundle, network: TorchNetwork, probes: list[np.ndarray]) -> float:
    """Return the largest score difference on ``probes``, or raise if it exceeds the tolerance."""
    expected_logits = network.compute_logits(probes)
    batches = (slice(1), slice(1, None))  # both sizes differ from the traced one
    outputs = [actual.run([images[batch] for images in probes]) for batch in batches]
    logits, graph_scores = map(np.concatenate, zip(*outputs, strict=True))
    scores = np.stack([compute_live_probability(logits), graph_scores])
    difference = float(np.abs(scores - compute_live_probability(expected_logits)).max())
    # Logits are compared too, since saturated scores agree even if the graph is wrong.
    if not (difference <= SCORE_TOLERANCE and np.allclose(logits, expected_logits, 1e-3, 1e-3)):
        raise UserError(
            f"the exported graph differs from the model (by {difference:.2g} in score and "
            f"{np.abs(logits - expected_logits).max():.2g} in logit); no bundle was written"
        )
    return difference
