"""Computes and checks the fingerprint of a job's inputs. This module imports torch."""

from mmengine.config import Config

from mmsafas.engine.fingerprint import config as fingerprint
from mmsafas.engine.fingerprint.config import LOADED_CODE, Fingerprint
from mmsafas.engine.fingerprint.references import find_definitions
from mmsafas.engine.fingerprint.settings import NEUTRAL_KEYS
from mmsafas.engine.fingerprint.source_code import is_user_definition, parse_module
from mmsafas.errors import UserError
from mmsafas.formats.manifest import compute_data_fingerprint


def describe_inputs(cfg: Config, data_digest: str) -> Fingerprint:
    """Return the fingerprint of ``cfg`` and of its data, whose root has ``data_digest``."""
    inputs = fingerprint.compute_run_fingerprint(cfg)
    del inputs[LOADED_CODE]  # a job's process imports the code again
    extra_digest = compute_data_fingerprint(cfg.get("extra_train"))
    return inputs | {"data": {"data_root": data_digest, "extra_train": extra_digest}}


def hash_job(cfg: Config, amp: bool, inputs: Fingerprint) -> str:
    """Return the hash in a job's directory name. ``inputs`` covers the weights and imports."""
    ignored_keys = NEUTRAL_KEYS | {"load_from", "custom_imports"}
    return fingerprint.compute_run_hash(cfg, [amp, inputs], ignored_keys)


def check_inputs(cfg: Config, expected: Fingerprint) -> None:
    """Raise ``UserError`` if a job would no longer compute what its directory is named for."""
    current = describe_inputs(cfg, compute_data_fingerprint(cfg.data_root))
    if changes := fingerprint.list_changes(expected, current):
        raise UserError(f"{', '.join(changes)} changed after the benchmark started; run it again")


def add_custom_imports(cfg: Config) -> None:
    """Make a job's process import the user's modules that registered a type of ``cfg``."""
    modules = set()
    for definition in filter(is_user_definition, find_definitions(cfg.to_dict())):
        if not parse_module(definition.__module__):
            raise UserError(
                f"{definition.__qualname__} is defined in a notebook or script, which a job's "
                "process cannot import; move it to a module"
            )
        modules.add(definition.__module__)
    if modules:
        custom_imports = cfg.get("custom_imports") or {}
        imports = custom_imports.get("imports") or []
        imports = [imports] if isinstance(imports, str) else list(imports)
        cfg.custom_imports = {**custom_imports, "imports": imports + sorted(modules - {*imports})}
