"""A run's recipe: the settings, code and data that determine its weights, apart from its length.

A resume must not change the recipe.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.logging import print_log

from mmsafas.config.loading import select_protocol_values
from mmsafas.config.resolution import ResolvedConfig, list_datasets
from mmsafas.engine.fingerprint.config import (
    FILES,
    INITIAL_WEIGHTS,
    USER_CODE,
    Fingerprint,
    compute_run_fingerprint,
    compute_run_hash,
    list_changes,
)
from mmsafas.engine.fingerprint.settings import RESUMABLE_KEYS, select_settings
from mmsafas.engine.fingerprint.source_code import hash_json
from mmsafas.errors import UserError
from mmsafas.formats import work_directory
from mmsafas.formats.manifest import compute_data_fingerprint
from mmsafas.formats.migration import normalize_precision
from mmsafas.formats.torch_files import read_tensors

RUN_STATE = "mmsafas_run"
SOURCE_DATA, TARGET_DATA = "the sources' data", "the target's data"
#: The recipe's key for each fingerprint that the run has trained under, oldest first.
_FINGERPRINTS = "fingerprints"


def describe_recipe(resolved: ResolvedConfig) -> dict[str, Any]:
    """Return the recipe that the checkpoints of a run store.

    If the work directory has a checkpoint, the run continues it and inherits its fingerprints.
    """
    cfg = resolved.cfg
    current, history = compute_run_fingerprint(cfg), list[Fingerprint]()
    if work_directory.list_saved_epochs(work_dir := Path(cfg.work_dir)):
        history = read_recipe(work_dir).get(_FINGERPRINTS, [{}])
        current[INITIAL_WEIGHTS] = history[-1].get(INITIAL_WEIGHTS, {})
    if history and history[-1] and (changes := list_changes(history[-1], current)):
        message = f"{', '.join(changes)} changed since the checkpoint"
        print_log(f"{message}; a report will list this run separately", "current", logging.WARNING)
    history += [current] if history[-1:] != [current] else []
    return _describe_settings_and_data(resolved) | {_FINGERPRINTS: history}


def read_recipe(work_dir: Path) -> dict[str, Any]:
    """Return the recipe in the latest checkpoint of ``work_dir``."""
    return read_tensors(work_directory.find_latest_checkpoint(work_dir))[RUN_STATE]["recipe"]


def hash_method(cfg: Config, recipe: dict[str, Any]) -> str:
    """Return a digest that is equal for runs that differ only in their seed and their domains."""
    return compute_run_hash(cfg, [recipe.get(_FINGERPRINTS), recipe.get("extra_train")])


def summarize_data(recipe: dict[str, Any]) -> dict[str, Any] | None:
    """Return a digest of each of the run's ``domains``, and one of its ``protocol``."""
    if not isinstance(sources := recipe.get(SOURCE_DATA), dict):
        return None
    unseen = recipe[TARGET_DATA]
    protocol = sorted(sources), sorted(unseen), recipe["protocol"], recipe.get("target_splits")
    return {"domains": sources | unseen, "protocol": hash_json(protocol)}


def check_resumable(checkpoint: dict[str, Any], resolved: ResolvedConfig) -> None:
    """Raise ``UserError`` if the settings, the data, or the user's code or files have changed.

    An upgrade of mmsafas or of a library does not prevent a resume.
    """
    if RUN_STATE not in checkpoint:
        raise UserError("this checkpoint holds only weights; resume from an epoch_N.pth")
    if (version := checkpoint[RUN_STATE].get("format", 1)) < 2:
        raise UserError(
            f"cannot resume a run of format {version}; start a new run from its weights with "
            "--cfg-options load_from=CHECKPOINT"
        )
    previous = normalize_precision(checkpoint[RUN_STATE]["recipe"])
    history = previous.pop(_FINGERPRINTS, None)
    current = normalize_precision(_describe_settings_and_data(resolved, per_domain=bool(history)))
    changes = [key for key in current | previous if previous.get(key) != current.get(key)]
    if history and not changes:
        changes = list_changes(history[-1], compute_run_fingerprint(resolved.cfg), USER_CODE, FILES)
    if changes:
        raise UserError(
            f"cannot resume: {', '.join(changes)} changed since the checkpoint; "
            "restore that, or start a new run in another --work-dir"
        )


def _describe_settings_and_data(
    resolved: ResolvedConfig, per_domain: bool = True
) -> dict[str, Any]:
    """Return the recipe without its fingerprints. Format 2 has no digests ``per_domain``."""
    cfg, protocol = resolved.cfg, resolved.protocol
    recipe = select_settings(cfg, RESUMABLE_KEYS) | {"seed": cfg.get("randomness", {}).get("seed")}
    if not protocol or not list_datasets(cfg, "train"):
        return recipe

    def hash_domains(domains: Sequence[str]) -> dict[str, str] | str | None:
        if per_domain:
            return {name: compute_data_fingerprint(protocol.root, [name]) for name in domains}
        return compute_data_fingerprint(protocol.root, domains) if domains else None

    return recipe | {
        "sources": protocol.sources,
        "target": protocol.target,
        "protocol": protocol.definition and protocol.definition.to_stored(),
        SOURCE_DATA: hash_domains(protocol.sources),
        TARGET_DATA: hash_domains([*protocol.dev_domains, *protocol.targets]),
        "extra_train": compute_data_fingerprint(resolved.settings.extra_train),
        "param_scheduler": select_protocol_values(recipe.get("param_scheduler"), protocol.name),
    }
