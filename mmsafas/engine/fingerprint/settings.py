"""Selects the settings of a config that determine a run's results."""

from collections.abc import Set
from typing import Any

from mmengine.config import Config

from mmsafas.config.settings import KNOWN_KEYS
from mmsafas.formats.checkpoint import to_primitives

_LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
#: The entries of these are stored under dotted keys, so that an error can name the changed one.
_FLATTENED_KEYS = (*_LOADERS, "train_cfg", "default_hooks")

#: These keys change no value that a run computes.
NEUTRAL_KEYS = {
    *("work_dir", "experiment_name", "resume", "launcher", "data_root", "default_hooks.logger"),
    *("log_level", "log_processor", "visualizer", "vis_backends", "runner_type"),
    *(
        f"{loader}.{key}"
        for loader in _LOADERS
        for key in ("num_workers", "persistent_workers", "pin_memory", "prefetch_factor", "timeout")
    ),
}
#: These keys may change on a resume. Any other key may not, so a new one is guarded by default.
RESUMABLE_KEYS = NEUTRAL_KEYS | {
    *("load_from", "env_cfg", "custom_imports", "compile", "device"),
    *("model_wrapper_cfg", "find_unused_parameters", "activation_checkpointing", "protocol"),
    *("train_cfg.max_epochs", "default_hooks.checkpoint", "randomness"),
    *("val_dataloader.batch_size", "test_dataloader.batch_size"),
    *(f"{loader}.collate_fn" for loader in _LOADERS),
}
#: These keys may differ between the runs of one method, which vary the seed and the domains.
PER_RUN_KEYS = RESUMABLE_KEYS - {"train_cfg.max_epochs"} | {
    "sources",
    "target",
    "model.num_domains",
}


def select_settings(cfg: Config, ignored_keys: Set[str]) -> dict[str, Any]:
    """Return the settings of ``cfg`` as primitives, without the dotted ``ignored_keys``."""
    settings = to_primitives(
        {key: cfg[key] for key in sorted(KNOWN_KEYS - ignored_keys) if cfg.get(key) is not None}
    )
    for parent, _, name in (key.partition(".") for key in ignored_keys):
        settings.get(parent, {}).pop(name, None)
    for key in _FLATTENED_KEYS:
        settings |= {f"{key}.{name}": value for name, value in settings.pop(key, {}).items()}
    return settings
