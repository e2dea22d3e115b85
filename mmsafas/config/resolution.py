"""Resolves a config's top-level settings into the explicit arguments of its data sets."""

import copy
from dataclasses import dataclass
from typing import Any

from mmengine.config import Config

from mmsafas.config.loading import RESOLVED_SETTINGS, map_dicts, remove_derived_keys
from mmsafas.config.protocols import Protocol, resolve_protocol
from mmsafas.config.settings import STAGES, Settings
from mmsafas.errors import UserError

_DEFAULT_EVALUATION_PIPELINE = [{"type": "mmsafas.CenterView"}]


@dataclass(frozen=True)
class ResolvedConfig:
    """The result of ``resolve_config``.

    Attributes:
        cfg: The config as it was written, without derived keys. Fingerprints hash this form.
        settings: Its validated top-level settings.
        protocol: The domains that they select, or None if no data set uses the settings.
        loaders: The data loaders' configs by key, with explicit data set arguments.
    """

    cfg: Config
    settings: Settings
    protocol: Protocol | None
    loaders: dict[str, Any]

    @property
    def protocol_name(self) -> str:
        """The key that selects among per-protocol values."""
        return self.protocol.name if self.protocol else "default"

    @property
    def evaluation_pipeline(self) -> list[Any]:
        """The one pipeline of validation and testing, so that the threshold suits the test."""
        datasets = (*list_datasets(self.cfg, "val"), *list_datasets(self.cfg, "test"))
        pipelines = (list(dataset.get("pipeline", ())) for dataset in datasets)
        custom = [steps for steps in pipelines if steps and steps != _DEFAULT_EVALUATION_PIPELINE]
        if custom and custom[0] != custom[-1]:
            raise UserError(
                "the pipelines of val_dataloader and test_dataloader must be the same, "
                f"got {custom[0]} and {custom[-1]}"
            )
        return custom[0] if custom else _DEFAULT_EVALUATION_PIPELINE

    def require_protocol(self) -> Protocol:
        """Return the protocol of the settings, even if no data set uses them."""
        return self.protocol or resolve_protocol(self.settings, training=False)

    def get_loop_loader(self, stage: str) -> dict[str, Any]:
        """Return the loader config for the loop of ``stage``, with ``evaluation_pipeline``."""

        def set_pipeline(part: dict[str, Any]) -> dict[str, Any]:
            evaluates = RESOLVED_SETTINGS in part and part.get("subset", "train") != "train"
            return part | {"pipeline": self.evaluation_pipeline} if evaluates else part

        loader = self.loaders[f"{stage}_dataloader"]
        return map_dicts(set_pipeline, loader) if _has_mmsafas_loop(self.cfg, stage) else loader


def resolve_config(cfg: Config) -> ResolvedConfig:
    """Validate the top-level settings of ``cfg``, and pass them to the data sets that use them.

    ``cfg`` is not modified. It may be a run's saved config, whose derived keys are recomputed. Only
    the targets must exist on disk; training also calls ``check_domains``.

    Raises:
        UserError: A setting is invalid, names a missing target, or is also set in a data set.
    """
    cfg = remove_derived_keys(copy.deepcopy(cfg))
    datasets = [dataset for stage in STAGES for dataset in list_datasets(cfg, stage)]
    is_upstream = not datasets and not any(_has_mmsafas_loop(cfg, stage) for stage in STAGES)
    settings = Settings() if is_upstream else Settings.from_config(cfg)
    protocol = resolve_protocol(settings, training=False) if datasets else None

    def add_settings(part: dict[str, Any]) -> dict[str, Any]:
        if protocol is None or part not in datasets:
            return part
        return part | {RESOLVED_SETTINGS: _merge_arguments(cfg, settings, protocol, part)}

    keys = [key for stage in STAGES if isinstance(cfg.get(key := f"{stage}_dataloader"), dict)]
    loaders = {key: map_dicts(add_settings, cfg[key]) for key in keys}
    return ResolvedConfig(cfg, settings, protocol, loaders)


def list_datasets(cfg: Config, stage: str) -> list[dict[str, Any]]:
    """Return the data set configs of ``stage`` that use the top-level settings, in wrappers too."""
    datasets, has_mmsafas_loop = [], _has_mmsafas_loop(cfg, stage)

    def collect_dataset(part: dict[str, Any]) -> dict[str, Any]:
        lacks_root = "FASDataset" in str(part.get("type")) and part.get("data_root") is None
        if lacks_root or (has_mmsafas_loop and "subset" in part):
            datasets.append(part)
        return part

    map_dicts(collect_dataset, cfg.get(f"{stage}_dataloader"))
    return datasets


def _has_mmsafas_loop(cfg: Config, stage: str) -> bool:
    return "mmsafas." in str((cfg.get(f"{stage}_cfg") or {}).get("type"))


def _merge_arguments(
    cfg: Config, settings: Settings, protocol: Protocol, dataset: dict[str, Any]
) -> dict[str, Any]:
    """Return ``FASDataset``'s arguments. ``dataset`` may set those that ``cfg`` omits."""
    domains = {
        "data_root": str(protocol.root),
        "sources": protocol.sources,
        "target": protocol.target,
        "protocol": protocol.definition and protocol.definition.to_stored(),
    }
    names = ("holdout", "source_splits", "target_splits", "extra_train")
    arguments = domains | {name: getattr(settings, name) for name in names}
    arguments["frames"] = settings.eval_frames
    for key in sorted(arguments.keys() & dataset.keys()):
        name = "eval_frames" if key == "frames" else key
        if dataset[key] is None and key != "frames":
            continue
        if name in cfg or key in domains:
            raise UserError(
                f"set {name} at the top of the config, not {key}={dataset[key]!r} in one data set"
            )
        arguments[key] = dataset[key]
    return arguments
