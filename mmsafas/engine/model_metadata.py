"""The metadata of the model that a run trains, and the checks of a test against it."""

from collections.abc import Iterable, Iterator, Mapping
from copy import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.runner import Runner
from mmengine.runner.checkpoint import CheckpointLoader

from mmsafas.config.protocols import Protocol
from mmsafas.datasets import CenterView, FASDataset
from mmsafas.datasets.transforms import bind_views
from mmsafas.engine.frozen.distillation import get_teacher_name
from mmsafas.engine.loaders import unwrap_model
from mmsafas.engine.runner import get_resolved_config
from mmsafas.errors import UserError
from mmsafas.evaluation.selection import DEFAULT_THRESHOLD
from mmsafas.formats.checkpoint import METADATA_KEY, to_primitives
from mmsafas.formats.manifest import read_domain_metadata
from mmsafas.formats.metadata import CropRule, DomainMetadata, FaceView, ModelMetadata, SeenDomain
from mmsafas.protocols.lineage import WEIGHT_STAGES, describe_domain, find_in_lineage

_DEFAULT_THRESHOLD_SOURCE = "the default, since nothing was held out"
#: Config keys whose value is a file of weights that the new model starts from.
_WEIGHT_FILES = ("checkpoint", "checkpoint_path")
_NEUTRAL_TRANSFORMS = ("LoadImageFromFile", "PackInputs")


def describe_model(runner: Runner, dataset: FASDataset) -> ModelMetadata:
    """Return the metadata that is needed, besides the weights, to use the model elsewhere."""
    cfg, settings = runner.cfg, get_resolved_config(runner).settings
    domains = {source: read_domain_metadata(dataset.root / source) for source in dataset.sources}
    inherited = [*read_initial_lineage(runner), *_read_teacher_lineage(cfg)]
    protocol = dataset.protocol
    dev = protocol.dev.domains if protocol and protocol.dev else ()  # these choose the epoch
    roots = [dataset.root, *([Path(settings.extra_train)] if settings.extra_train else [])]
    directories = [root / name for root in roots for name in dataset.sources]
    directories += [dataset.root / domain for domain in dev]
    seen = [describe_domain(directory) for directory in directories if directory.is_dir()]
    for target in dataset.targets:
        _check_unseen(inherited, dataset.root / target, "the weights that start this run")
        if not protocol or target not in (*dataset.sources, *dev):  # or the protocol divides it
            _check_unseen(seen, dataset.root / target, "this run")
    views, custom_steps = _get_test_views(runner)
    return ModelMetadata(
        model=to_primitives(cfg.get("model")),
        views=views,
        custom_test_steps=custom_steps,
        eval_frames=settings.eval_frames,
        crop_rule=_get_common_crop_rule(domains),
        sources=tuple(dataset.sources),
        lineage=tuple(dict.fromkeys([*inherited, *seen])),
        target=dataset.target,
        protocol=protocol.to_stored() if protocol else None,
        simulated=any(metadata.simulated for metadata in domains.values()),
        threshold=DEFAULT_THRESHOLD,
        threshold_source=_DEFAULT_THRESHOLD_SOURCE,
    )


def _check_unseen(lineage: Iterable[SeenDomain], target: Path, weights: str) -> None:
    if name := find_in_lineage(lineage, describe_domain(target), *WEIGHT_STAGES):
        alias = "" if name == target.name else f" (then named {name!r})"
        raise UserError(
            f"{target.name!r}{alias} is both the target and a source of {weights}; "
            "a target must stay unseen"
        )


def check_test_targets(metadata: ModelMetadata, protocol: Protocol) -> None:
    """Raise ``UserError`` if training or adaptation has seen a target of ``protocol``."""
    definition, split_domains = protocol.definition, set[str]()
    if definition and definition.to_stored() == metadata.protocol:  # training checked these splits
        split_domains = {*metadata.sources, *protocol.dev_domains}
    for target in protocol.targets:
        if name := find_in_lineage(
            metadata.lineage, describe_domain(protocol.root / target), "adaptation"
        ):
            raise UserError(
                f"the checkpoint was adapted to {name!r}, so the target {target!r} is not unseen; "
                "test the checkpoint from before `adapt`, or run `mmsafas evaluate` on new data"
            )
        if target not in split_domains:
            _check_unseen(metadata.lineage, protocol.root / target, "this checkpoint")


def find_calibration_targets(metadata: ModelMetadata, protocol: Protocol) -> list[str]:
    """Return the targets of ``protocol`` that a calibration of the model has seen."""
    return [
        target
        for target in protocol.targets
        if find_in_lineage(metadata.lineage, describe_domain(protocol.root / target), "calibration")
    ]


def _get_common_crop_rule(domains: Mapping[str, DomainMetadata]) -> CropRule:
    # Pre-cropped domains only declare a rule, so a rule that was applied takes precedence.
    extracted = {
        name: metadata for name, metadata in domains.items() if not metadata.cropped
    } or domains
    (first, rule), *others = ((name, metadata.crop_rule) for name, metadata in extracted.items())
    for name, other in others:
        if (other.detector, other.margin) != (rule.detector, rule.margin):
            raise UserError(
                f"{first} has detector and margin {rule.detector, rule.margin}, but {name} has "
                f"{other.detector, other.margin}; prepare them alike"
            )
    return rule


def read_initial_lineage(runner: Runner) -> list[SeenDomain]:
    """Return the data that the weights of ``load_from`` and of any ``init_cfg`` were fitted to."""
    files = list(_list_weight_files(runner.cfg.get("model")))
    if runner._load_from and not runner._resume:
        files.append(runner._load_from)
    return [
        entry for file in files for entry in _read_lineage(file) if entry.stage in WEIGHT_STAGES
    ]


def _read_teacher_lineage(cfg: Config) -> list[SeenDomain]:
    """Return all of a teacher's data as training data: a student also learns its threshold."""
    name = get_teacher_name(cfg) or ""  # a config is trained on this run's sources
    lineage = _read_lineage(name) if name.endswith(".pth") else ()
    return [replace(entry, stage="training") for entry in lineage]


def _read_lineage(file: str) -> tuple[SeenDomain, ...]:
    if Path(file).expanduser().is_file() or file.startswith(("http://", "https://")):
        content = CheckpointLoader.load_checkpoint(file, "cpu")
        if isinstance(content, dict) and content.get(METADATA_KEY):
            return ModelMetadata.from_stored(content[METADATA_KEY], file).lineage
    return ()


def _list_weight_files(config: Any) -> Iterator[str]:
    if isinstance(config, dict):
        yield from (str(config[key]) for key in _WEIGHT_FILES if config.get(key))
        config = list(config.values())
    for part in config if isinstance(config, list | tuple) else ():
        yield from _list_weight_files(part)


def _get_test_views(runner: Runner) -> tuple[tuple[FaceView, ...], tuple[str, ...]]:
    """Return the views of the test pipeline, and its steps that inference cannot reproduce."""
    views, custom = unwrap_model(runner).views, []
    configs = get_resolved_config(runner).evaluation_pipeline
    for config, step in zip(configs, Compose(bind_views(configs, views)).transforms, strict=True):
        if type(step) is CenterView:
            views = step.views
        elif type(step).__name__ not in _NEUTRAL_TRANSFORMS:
            custom.append(str(to_primitives(config)))
    return views, tuple(custom)


def check_test_matches(runner: Runner, metadata: ModelMetadata) -> None:
    """Raise ``UserError`` if a setting changes the model's output without changing its keys."""

    def describe_behavior(model: Mapping[str, Any], source: ModelMetadata) -> dict[str, Any]:
        return {
            "model.input_size": [view.size for view in source.views],
            "model.head": model["head"],
            "model.backbone": _remove_weight_sources(model["backbone"]),
            "the test pipeline": [*source.views, *source.custom_test_steps],
        }

    views, custom_steps = _get_test_views(runner)
    current = describe_behavior(
        to_primitives(runner.cfg.model),
        replace(metadata, views=views, custom_test_steps=custom_steps),
    )
    for key, trained in describe_behavior(metadata.model or {}, metadata).items():
        if current[key] != trained:
            raise UserError(
                f"the checkpoint was trained with {key}={trained}; "
                "test it with the config that is saved beside it, or with none"
            )


def _remove_weight_sources(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {
        key: _remove_weight_sources(value)
        for key, value in config.items()
        if key not in ("pretrained", "init_cfg")
    }
