"""Selects the methods to which each key of a grid applies. This module imports torch."""

import inspect
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from mmsafas.engine.fingerprint.references import find_definitions


def select_methods(key: str, configs: Mapping[str, Config]) -> list[str]:
    """Return the methods that have the setting ``key``, such as ``model.neck.loss_weight``.

    If no config declares it, it goes to those that have its parent, or else to all, so that a
    grid can add a setting and a misspelled key is never ignored.
    """
    *parent_keys, name = key.split(".")
    parents = {m: _get_nested_value(cfg.to_dict(), parent_keys) for m, cfg in configs.items()}
    parents = {method: parent for method, parent in parents.items() if parent is not None}
    types = {method: _get_nested_value(parent, ["type"]) for method, parent in parents.items()}
    accepting_types = [types[m] for m, parent in parents.items() if _has_setting(parent, name)]
    return [m for m in parents if types[m] in accepting_types] or list(parents or configs)


def _get_nested_value(value: Any, keys: list[str]) -> Any:
    for key in keys:
        items = dict(enumerate(value)) if isinstance(value, list | tuple) else value
        value = items.get(int(key) if key.isdecimal() else key) if isinstance(items, dict) else None
    return value


def _has_setting(parent: Any, name: str) -> bool:
    """Return True if ``parent`` sets ``name``, or its ``type`` has a parameter of that name."""
    if not isinstance(parent, dict) or "type" not in parent or name in parent:
        return True
    return any(
        name in inspect.signature(base.__init__).parameters
        for definition in find_definitions({"type": parent["type"]})
        for base in getattr(definition, "__mro__", ())
    )
