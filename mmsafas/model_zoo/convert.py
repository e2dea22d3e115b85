"""Conversion of the SA-FAS authors' checkpoints and MiniFASNet's files. No pickled code runs."""

import re
from pathlib import Path
from typing import Any

import torch

from mmsafas.config.loading import load_config
from mmsafas.config.protocols import OCIM_DOMAINS
from mmsafas.errors import UserError
from mmsafas.formats.checkpoint import save_checkpoint, to_primitives
from mmsafas.formats.metadata import SeenDomain
from mmsafas.formats.torch_files import read_tensors
from mmsafas.model_zoo.starter import build_checkpoint, build_minifasnet_checkpoint
from mmsafas.registry import MODELS

_HEAD_LAYERS = ("fc0", "fc1", "fc2")
_UNUSED_LAYERS = ("proj", "fc_scale", "bn_scale")


class _Stub:
    """Replaces a pickled object. It accepts any arguments, and only stores its state."""

    state: Any = None

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


_STUBS: dict[str, Any] = {
    "collections.defaultdict": lambda *_: {},
    **dict.fromkeys(("builtins.dict", "argparse.Namespace", "numpy.dtype"), _Stub),
    **{f"numpy.{core}.multiarray.scalar": _Stub for core in ("core", "_core")},
    **{f"torch.optim.{name}": _Stub for name in ("sgd.SGD", "lr_scheduler.StepLR")},
}


def convert_checkpoint(source: Path, output_path: Path) -> None:
    """Convert an SA-FAS checkpoint, a MiniFASNet file or a directory of MiniFASNet files.

    Raises:
        UserError: If ``output_path`` exists, or ``source`` has neither format.
    """
    if output_path.exists():
        raise UserError(f"{output_path} exists already")
    if source.is_dir():
        if not (paths := sorted(source.glob("*.pth"))):
            raise UserError(f"{source} contains no .pth file of MiniFASNet")
        return save_checkpoint(output_path, build_minifasnet_checkpoint(paths))
    stored = read_tensors(source, _STUBS, "it is not part of the SA-FAS authors' format")
    stored = stored if isinstance(stored, dict) else {}
    if any("conv_6_dw." in str(key) for key in stored):
        return save_checkpoint(output_path, build_minifasnet_checkpoint([source]))
    save_checkpoint(output_path, _convert_safas_checkpoint(source, stored))


def _convert_safas_checkpoint(source: Path, stored: dict[str, Any]) -> dict[str, Any]:
    weights = stored["state_dict"] if isinstance(stored.get("state_dict"), dict) else {}
    weights = {key.removeprefix("module."): value for key, value in weights.items()}
    if any(f"{fc}.{name}" not in weights for fc in _HEAD_LAYERS for name in ("weight", "bias")):
        raise UserError(f"{source} is not in the SA-FAS authors' format: it lacks fc0 to fc2")
    cfg = load_config("safas_released", options={"model.backbone.pretrained": False})
    model = MODELS.build(cfg.model)
    state = model.data_preprocessor.state_dict(prefix="data_preprocessor.")
    state["head.planes"] = torch.cat([weights[f"{layer}.weight"] for layer in _HEAD_LAYERS])
    state["head.biases"] = torch.cat([weights[f"{layer}.bias"] for layer in _HEAD_LAYERS])
    for key, value in weights.items():
        if key.split(".")[0] not in _HEAD_LAYERS + _UNUSED_LAYERS:
            state[f"backbone.net.{key}"] = value
    model.load_state_dict(state)
    *sources, target = _parse_domains(stored.get("args"))
    checkpoint = build_checkpoint(
        model,
        to_primitives(cfg.model),
        "the default, since the authors' checkpoints store none",
        eval_frames=cfg.eval_frames,
        sources=tuple(sources),
        lineage=tuple(map(SeenDomain, sources)),
        target=target,
    )
    checkpoint["meta"]["cfg"] = cfg.pretty_text
    return checkpoint


def _parse_domains(arguments: Any) -> list[Any]:
    """Return the sources and then the target of the stored command line's protocol, or [None]."""
    state = getattr(arguments, "state", None)
    protocol = str(state.get("protocol")) if isinstance(state, dict) else ""
    match = re.fullmatch(r"([OCIM])_([OCIM])_([OCIM])_to_([OCIM])", protocol)
    return [OCIM_DOMAINS[letter] for letter in match.groups()] if match else [None]
