"""The pretrained models, built as mmsafas checkpoints.

``starter`` is MiniFASNet's two networks. ``starter_accurate`` adds DINOv2, with a head that
``benchmarks/generated_starter.py`` fitted to generated scenes.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from mmsafas.errors import UserError
from mmsafas.evaluation.selection import DEFAULT_THRESHOLD
from mmsafas.formats.checkpoint import METADATA_KEY
from mmsafas.formats.labels import CLASSES
from mmsafas.formats.metadata import CropRule, ModelMetadata
from mmsafas.models.starter_weights import RELEASES, fetch_released_file, read_minifasnet
from mmsafas.registry import MODELS


def build_starter_checkpoint(name: str | Path) -> dict[str, Any]:
    """Build the checkpoint of ``starter`` or ``starter_accurate``, downloading missing weights."""
    if str(name) == "starter":
        return build_minifasnet_checkpoint([fetch_released_file(variant) for variant in RELEASES])
    stored = json.loads(Path(__file__).with_name("starter_accurate.json").read_bytes())
    model = MODELS.build(config := stored["model"])
    model.head.load_state_dict({key: torch.tensor(value) for key, value in stored["head"].items()})
    return build_checkpoint(model, config, "the default for generated scenes, not calibrated")


def build_minifasnet_checkpoint(paths: Sequence[Path]) -> dict[str, Any]:
    """Build a model with one branch for each file, and a hyperplane that selects its live logit.

    The score is then the mean of the networks' live probabilities, as in the upstream code.
    """
    weights, count = list(map(read_minifasnet, paths)), len(paths)
    branches = {f"net{i:02}": _make_branch_config(path, weights[i]) for i, path in enumerate(paths)}
    backbone = dict(type="mmsafas.Branches", branches=branches, frozen=True, standardise=False)
    head = dict(type="mmsafas.MultiHyperplaneHead")
    config = dict(type="mmsafas.FASClassifier", backbone=backbone, head=head, num_domains=count)
    model = MODELS.build(config)
    for path, state, branch in zip(paths, weights, model.backbone.encoders.values(), strict=True):
        try:
            branch.encoder.net.load_state_dict(state)
        except RuntimeError:
            raise UserError(f"{path} is neither MiniFASNetV2 nor MiniFASNetV1SE") from None
    with torch.no_grad():
        model.head.planes.zero_()[:, -count:] = torch.eye(count)
        model.head.biases.zero_()
    return build_checkpoint(model, config, "MiniFASNet's default, not calibrated")


def build_checkpoint(
    model: Any, config: dict[str, Any], threshold_source: str, **fields: Any
) -> dict[str, Any]:
    """Wrap ``model`` with the default threshold. ``fields`` override those of its metadata."""
    metadata = ModelMetadata(
        model=config,
        views=model.views,
        crop_rule=CropRule(),
        simulated=False,
        threshold=DEFAULT_THRESHOLD,
        threshold_source=threshold_source,
        **{"eval_frames": 3, "sources": (), **fields},
    )
    meta = {"dataset_meta": {"classes": CLASSES}}
    return {"meta": meta, "state_dict": model.state_dict(), METADATA_KEY: metadata.to_stored()}


def _make_branch_config(path: Path, weights: dict[str, Any]) -> dict[str, Any]:
    """Read the context factor from the start of an upstream file name, such as ``2.7_80x80_``."""
    variant = "V1SE" if any("se_module" in key for key in weights) else "V2"
    match = re.match(r"(\d+(?:\.\d+)?)_(?:0_0_)?80x80_", path.name)
    context = float(match[1]) if match else RELEASES[variant].context
    encoder = dict(type="mmsafas.MiniFASNetEncoder", variant=variant, pretrained=False)
    return {**encoder, "context": context, "output": "both"}
