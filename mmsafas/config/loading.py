"""Loads a config file and applies a run's overrides."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmsafas.compat import patch_config_loading
from mmsafas.config.ranges import check_option_type
from mmsafas.config.settings import (
    KNOWN_KEYS,
    STAGES,
    Settings,
    list_helper_variables,
    make_unknown_key_error,
)
from mmsafas.config.shipped import find_config
from mmsafas.errors import UserError
from mmsafas.utils.plugins import import_plugin

#: Keys that a run adds to its saved config: to the data sets, and to the view transforms.
RESOLVED_SETTINGS, MODEL_VIEWS = DERIVED_KEYS = "resolved_settings", "model_views"
#: MMEngine adds these hooks unless they are None, and raises if any other is None.
_MMENGINE_HOOKS = (
    "runtime_info",
    "timer",
    "sampler_seed",
    "logger",
    "param_scheduler",
    "checkpoint",
)


def load_config(
    config: str | Path | Config,
    *,
    data_root: str | Path | None = None,
    protocol: str | Path | Mapping[str, Any] | None = None,
    sources: Sequence[str] | None = None,
    target: str | None = None,
    work_dir: str | Path | None = None,
    seed: int | None = None,
    options: Mapping[str, Any] | None = None,
) -> Config:
    """Load a config file, a shipped config by name, or a copy of a ``Config``, with overrides.

    ``options`` maps dotted keys to values, as ``--cfg-options`` does. The other arguments override
    the settings of their names. The config's ``custom_imports`` are imported.

    Raises:
        UserError: A key is unknown or set twice, or a value is invalid.
    """
    cfg = (
        copy.deepcopy(config)
        if isinstance(config, Config)
        else _read_config_file(find_config(config))
    )
    remove_derived_keys(cfg)
    for helper in list_helper_variables(
        cfg
    ):  # already substituted, so an override would have no effect
        cfg.pop(helper)
    protocol = str(protocol) if isinstance(protocol, Path) else protocol
    domain_settings = {"protocol": protocol, "sources": sources and list(sources), "target": target}
    settings: dict[str, Any] = {
        key: value for key, value in domain_settings.items() if value is not None
    }
    settings |= {k: str(v) for k, v in (("data_root", data_root), ("work_dir", work_dir)) if v}
    if seed is not None:
        settings["randomness.seed"] = seed
    for key, value in (options or {}).items():
        if key.partition(".")[0] not in KNOWN_KEYS or {*key.split(".")} & {*DERIVED_KEYS}:
            raise make_unknown_key_error(key)
        check_option_type(cfg.to_dict(), key, value)
        if settings.setdefault(key, value) != value:
            raise UserError(f"{key} is given twice, as {settings[key]!r} and as {value!r}")
    if domain_settings.keys() & settings.keys():  # these replace all of the file's domain settings
        cfg.update({key: settings.pop(key, None) for key in domain_settings})
    try:
        cfg.merge_from_dict(settings)
    except TypeError as error:  # a key inside a part that this config has set to None
        raise UserError(
            f"an option does not fit this config: {str(error).split('. ')[0]}"
        ) from None
    Settings.from_config(cfg)  # validates them
    for name, hook in list((cfg.get("default_hooks") or {}).items()):
        if hook is None and name not in _MMENGINE_HOOKS:
            del cfg.default_hooks[name]
    _import_plugins(cfg.get("custom_imports") or {})
    return cfg


def _import_plugins(custom_imports: Mapping[str, Any]) -> None:
    """Import ``custom_imports``; MMEngine's own import would hide the cause of a failure."""
    names = custom_imports.get("imports") or []
    ignored = (ImportError, UserError) if custom_imports.get("allow_failed_imports") else ()
    for name in [names] if isinstance(names, str) else names:
        with suppress(*ignored):
            import_plugin(name)


def _read_config_file(path: Path) -> Config:
    patch_config_loading()
    try:
        return Config.fromfile(path, import_custom_modules=False)
    except (SyntaxError, NameError, KeyError, TypeError, ImportError) as error:
        raise UserError(f"{path} is not a valid config: {error}") from error


def disable_config_formatter(cfg: Config) -> Config:
    """Stop MMEngine from running a slow code formatter each time it writes ``cfg``."""
    object.__setattr__(cfg, "_format_python_code", False)
    return cfg


def map_dicts(function: Callable[[dict[str, Any]], Any], value: Any) -> Any:
    """Return a copy of ``value`` with ``function`` applied to each nested dict, innermost first."""
    if isinstance(value, dict):
        return function({key: map_dicts(function, item) for key, item in value.items()})
    if type(value) in (list, tuple):
        return type(value)(map_dicts(function, item) for item in value)
    return value


def remove_derived_keys(cfg: Config) -> Config:
    """Remove ``DERIVED_KEYS`` from the data loaders of ``cfg`` in place, and return it."""
    for key in {f"{stage}_dataloader" for stage in STAGES} & {*cfg}:
        cfg[key] = map_dicts(
            lambda part: {name: part[name] for name in part if name not in DERIVED_KEYS}, cfg[key]
        )
    return cfg


def select_protocol_values(value: Any, protocol: str) -> Any:
    """Replace each ``dict(default=x, ICM_O=y)`` within ``value`` by the entry for ``protocol``."""
    return map_dicts(
        lambda part: part.get(protocol, part["default"]) if "default" in part else part, value
    )


def disable_downloads(config: Any) -> Any:
    """Return a model's ``config`` without its sources of weights, for loading a checkpoint."""
    if not isinstance(config, dict):
        return config
    config = {key: disable_downloads(value) for key, value in config.items() if key != "init_cfg"}
    is_starter = str(config.get("type")).endswith("MiniFASNetEncoder")
    has_weights = is_starter or "model_name" in config or "pretrained" in config
    return config | {"pretrained": False} if has_weights else config
