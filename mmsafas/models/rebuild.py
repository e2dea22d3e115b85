"""Building a checkpoint's model from its metadata, without running code that the metadata names."""

from typing import Any

from mmengine import registry as root
from mmpretrain import registry as mmpretrain

from mmsafas.config.loading import disable_downloads
from mmsafas.errors import UserError
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.models.classifier import FASClassifier
from mmsafas.registry import MODELS
from mmsafas.utils.plugins import is_user_code_error

_TRAINING_PARTS = ("neck", "losses")
#: Config keys that would load other weights or import other code.
_UNSAFE_KEYS = {"init_cfg", "_scope_", "checkpoint_path", "pretrained_cfg_overlay"}
#: mmpretrain's other modules contain models that can download and run code from a hub.
_SAFE_MODULES = tuple(f"mmpretrain.models.{name}." for name in ("backbones", "peft", "utils"))


def rebuild_for_inference(metadata: ModelMetadata, weights: dict[str, Any]) -> FASClassifier:
    """Build ``metadata.model`` without its neck and losses, and load the state dict ``weights``.

    Returns:
        The model in evaluation mode, with ``metadata`` attached.

    Raises:
        UserError: If the config is unsafe or invalid, or does not match the views or the weights.
    """
    config = {k: v for k, v in (metadata.model or {}).items() if k not in _TRAINING_PARTS}
    try:
        model = MODELS.build(validate_model_config(config))
    except (TypeError, KeyError) as error:
        if is_user_code_error(error):
            raise
        raise UserError(f"the checkpoint's model cannot be built: {error}") from None
    if (sizes := [view.size for view in model.views]) != [view.size for view in metadata.views]:
        raise UserError(f"the checkpoint's metadata does not match its model's view sizes {sizes}")
    weights = {k: v for k, v in weights.items() if k.split(".")[0] not in _TRAINING_PARTS}
    model.load_state_dict(weights)
    model.metadata = metadata
    return model.eval()


def validate_model_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of an untrusted model config that imports no code and loads no weights.

    A registry treats an unknown ``type`` as an import path, so an unchecked config is code.

    Raises:
        UserError: If a ``type`` is not a registered network part.
    """
    return disable_downloads(_sanitize_config(config))


def _sanitize_config(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_sanitize_config, value))
    if not isinstance(value, dict):
        return value
    if "type" in value and not _is_network_part(str(value["type"])):
        raise UserError(
            f"the checkpoint has type={value['type']!r}, which is no registered part of a network; "
            "if it is a custom module, import it first"
        )
    # In LoRA's targets, `type` is a pattern of layer names, and is never built.
    is_lora = value.get("type") in ("LoRAModel", "mmpretrain.LoRAModel")
    safe_items = ((key, item) for key, item in value.items() if key not in _UNSAFE_KEYS)
    return {k: v if is_lora and k == "targets" else _sanitize_config(v) for k, v in safe_items}


def _is_network_part(type_name: str) -> bool:
    scope, _, name = type_name.rpartition(".")
    for registry in (MODELS, mmpretrain.MODELS, root.MODELS):
        if scope == registry.scope or (not scope and registry is not MODELS):
            registry.import_from_location()
            if part := registry.module_dict.get(name):
                module = part.__module__
                return module.startswith(_SAFE_MODULES) or not module.startswith("mmpretrain.")
    return False
