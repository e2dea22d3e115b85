"""Finds the classes, modules and files that the values of a config refer to."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine import registry as root_registries
from mmengine.registry import Registry

from mmsafas import registry
from mmsafas.config.loading import load_config
from mmsafas.engine.fingerprint.settings import NEUTRAL_KEYS, PER_RUN_KEYS, select_settings
from mmsafas.engine.fingerprint.source_code import hash_json
from mmsafas.formats.content_digest import hash_file_contents

type KeyPath = tuple[str, ...]

#: A path below one of these top-level keys is an input. Elsewhere, as in a hook, it is an output.
_INPUT_KEYS = ("model", "load_from", "train_dataloader", "val_dataloader", "test_dataloader")


def flatten_config(value: Any, keys: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the key path and value of each leaf, including those of a teacher's config."""
    if ".".join(keys) in NEUTRAL_KEYS:
        return
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flatten_config(item, (*keys, str(key)))
        return
    yield keys, value
    if _is_teacher_config(keys, value):
        yield from flatten_config(load_config(value).to_dict(), keys)


def find_definitions(config: Mapping[str, Any]) -> set[Any]:
    """Return the classes and functions that the ``type`` keys of ``config`` name, in any scope."""
    for value in vars(registry).values():
        if isinstance(value, Registry):
            value.import_from_location()
    registries = [value for value in vars(root_registries).values() if isinstance(value, Registry)]
    for parent in registries:
        registries.extend(parent.children.values())
    definitions = set()
    for keys, value in flatten_config(config):
        if callable(value):  # a class, or an instance in a pipeline
            definitions.add(value if hasattr(value, "__qualname__") else type(value))
        elif keys[-1] == "type" and isinstance(value, str):
            definitions |= {r.module_dict.get(value.rpartition(".")[2]) for r in registries}
    return {definition for definition in definitions if hasattr(definition, "__qualname__")}


def hash_input_file(keys: KeyPath, value: Any) -> str | None:
    """Return a digest of the file, directory or teacher's config that ``value`` names, if any."""
    if keys[0] not in _INPUT_KEYS or not isinstance(value, str | Path):
        return None
    if _is_teacher_config(keys, value):
        return hash_json(select_settings(load_config(value), PER_RUN_KEYS))
    if "://" in str(value):
        return str(value) if keys[-1] == "load_from" else None  # other URLs are in the settings
    path = Path(os.path.expanduser(str(value).removeprefix("local-dir:")))  # noqa: PTH111
    is_path = bool(path.suffix) or path.name != str(value) or keys[-1] == "load_from"
    if is_path and path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    if is_path and keys[0] == "model" and path.name and path.is_dir():
        names = sorted(str(file.relative_to(path)) for file in path.rglob("*") if file.is_file())
        return hash_file_contents(path, names)[:16]
    return None


def _is_teacher_config(keys: KeyPath, value: Any) -> bool:
    is_teacher = keys[-3:-2] == ("losses",) and keys[-1] == "teacher"
    return is_teacher and isinstance(value, str | Path) and Path(value).suffix != ".pth"
