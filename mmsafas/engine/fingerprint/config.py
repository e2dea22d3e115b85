"""Computes the fingerprint of a config, and the hash that identifies its run."""

import platform
from collections.abc import Iterable, Mapping, Set
from functools import cache
from importlib import import_module, metadata
from typing import Any

from mmengine.config import Config

from mmsafas.engine.fingerprint import source_code
from mmsafas.engine.fingerprint.loaded_code import hash_loaded_code
from mmsafas.engine.fingerprint.references import find_definitions, flatten_config, hash_input_file
from mmsafas.engine.fingerprint.settings import PER_RUN_KEYS, select_settings
from mmsafas.engine.fingerprint.source_code import hash_json

#: Section -> name -> digest or version. Checkpoints store it, under these section names.
type Fingerprint = dict[str, dict[str, str]]

USER_CODE, PACKAGE_CODE, LOADED_CODE = "user_code", "package_code", "loaded_code"
LIBRARIES, FILES, INITIAL_WEIGHTS = "libraries", "files", "initial_weights"

#: A file below one of these keys is read only at initialization, so a resume does not use it.
_INITIAL_WEIGHT_KEYS = {"load_from", "init_cfg", "checkpoint_path", "pretrained_cfg_overlay"}
#: A process continues to run the mmsafas that it imported, also after an upgrade of the files.
_first_digests: dict[str, str] = {}


def compute_run_hash(cfg: Config, inputs: Any, ignored_keys: Set[str] = PER_RUN_KEYS) -> str:
    """Return the hash that names a job's directory, and a run's method in ``metrics.json``.

    Args:
        cfg: The run's config.
        inputs: Its fingerprints and data digests, as primitives.
        ignored_keys: The settings to exclude. By default, runs that differ only in their seed and
            their domains have the same hash.
    """
    return hash_json([select_settings(cfg, ignored_keys), inputs])[:10]


def compute_run_fingerprint(cfg: Config) -> Fingerprint:
    """Return the fingerprint of ``mmsafas.engine.train(cfg)``."""
    return compute_fingerprint(cfg.to_dict(), "mmsafas.engine.run")


def compute_fingerprint(
    config: Mapping[str, Any], entry_module: str, definitions: Iterable[Any] = ()
) -> Fingerprint:
    """Identify the code, libraries and files that a run of ``config`` executes or loads.

    Args:
        config: A config, or a part of one under its top-level keys.
        entry_module: The name of the module that builds and runs ``config``.
        definitions: Extra classes or functions that the run uses.
    """
    sections = (USER_CODE, PACKAGE_CODE, LOADED_CODE, LIBRARIES, FILES, INITIAL_WEIGHTS)
    fingerprint: Fingerprint = {section: {} for section in sections}
    definitions = {*definitions, *find_definitions(config)}
    modules = {entry_module, *(definition.__module__ for definition in definitions)}
    for keys, value in flatten_config(config):
        if ("custom_imports", "imports") in (keys[-2:], keys[-3:-1]):
            modules.add(value)
        elif keys[-1] == "type" and isinstance(value, str):  # a registry also takes an import path
            modules.add(value.rpartition(".")[0])
        if digest := hash_input_file(keys, value):
            section = FILES if _INITIAL_WEIGHT_KEYS.isdisjoint(keys) else INITIAL_WEIGHTS
            fingerprint[section][".".join(keys)] = digest
    for definition in filter(source_code.is_user_definition, definitions):
        digest, used_modules = hash_loaded_code(definition)
        section = LOADED_CODE if source_code.parse_module(definition.__module__) else USER_CODE
        fingerprint[section][f"{definition.__module__}.{definition.__qualname__}"] = digest
        if section == USER_CODE:  # no file lists its imports
            modules |= used_modules
    digests, libraries = source_code.hash_modules(modules)
    for name, digest in digests.items():
        is_mmsafas = source_code.is_mmsafas(name)
        fingerprint[PACKAGE_CODE if is_mmsafas else USER_CODE][name] = digest
        if is_mmsafas and _first_digests.setdefault(name, digest) != digest:
            fingerprint[LOADED_CODE][name] = _first_digests[name]
    fingerprint[LIBRARIES] = {name: _get_version(name) for name in ("python", *libraries)}
    return fingerprint


def list_changes(previous: Fingerprint, current: Fingerprint, *sections: str) -> list[str]:
    """Return the modules, libraries and config keys that differ, in ``sections`` or in all."""
    changes = (previous.get(key, {}).items() ^ current[key].items() for key in sections or current)
    return sorted({name for items in changes for name, _ in items})


@cache
def _get_version(package: str) -> str:
    """Omit a framework's patch number, so that machines with other patch releases agree."""
    if package == "python":
        version = platform.python_version()
    elif package == "timm":  # its import is slow, and not every run needs it
        version = metadata.version(package)
    elif package in source_code.FRAMEWORKS:
        version = import_module(package).__version__
    else:
        distributions = sorted(metadata.packages_distributions().get(package, ()))
        return " ".join(map(metadata.version, distributions))
    return ".".join(version.split(".")[:2])
