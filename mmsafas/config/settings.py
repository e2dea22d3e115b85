"""The schema of a config's top-level settings."""

import ast
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import PurePath
from typing import Annotated, Any, Self

from mmengine.config import Config
from msgspec import Meta

from mmsafas.config.ranges import check_ranges
from mmsafas.errors import UserError
from mmsafas.protocols.definitions import Definition
from mmsafas.utils.records import Record

DEFAULT_HOLDOUT, DEFAULT_EVAL_FRAMES = 0.1, 3
STAGES = ("train", "val", "test")
#: Top-level keys that MMEngine or mmpretrain reads.
RUNNER_KEYS = frozenset(
    {
        *(f"{stage}_{part}" for stage in STAGES for part in ("cfg", "dataloader")),
        *("activation_checkpointing", "auto_scale_lr", "compile", "custom_hooks", "custom_imports"),
        *("data_preprocessor", "default_hooks", "default_scope", "efficient_conv_bn_eval"),
        *("env_cfg", "experiment_name", "find_unused_parameters", "launcher", "load_from"),
        *("log_level", "log_processor", "model", "model_wrapper_cfg", "optim_wrapper"),
        *("param_scheduler", "randomness", "resume", "runner_type", "sync_bn", "test_evaluator"),
        *("val_evaluator", "vis_backends", "visualizer", "work_dir"),
    }
)


class Settings(Record, frozen=True):
    """The settings that select a run's data. docs/training.md describes each one."""

    data_root: str = "data"
    protocol: str | Definition | None = None
    sources: tuple[str, ...] | None = None
    target: str | None = None
    source_splits: tuple[str, ...] | None = None
    target_splits: tuple[str, ...] | None = None
    extra_train: str | None = None
    holdout: Annotated[float, Meta(ge=0, lt=1)] = DEFAULT_HOLDOUT
    eval_frames: Annotated[int, Meta(ge=1)] | None = DEFAULT_EVAL_FRAMES

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.protocol and (self.sources or self.target):
            raise UserError(f"set protocol={self.protocol!r}, or sources and target, not both")

    @classmethod
    def from_config(cls, cfg: Config | Mapping[str, Any]) -> Self:
        """Read and validate the settings. A single name becomes a list, and a path a string."""
        if isinstance(cfg, Config):
            list_helper_variables(cfg)
            check_ranges({key: cfg[key] for key in RUNNER_KEYS if key in cfg})
        values = {name: cfg[name] for name in SETTING_NAMES if name in cfg}
        for name, value in values.items():
            if value is None:
                continue
            if name in ("sources", "source_splits", "target_splits"):
                values[name] = [*map(str, value if isinstance(value, list | tuple) else [value])]
            elif name in ("data_root", "target", "extra_train") or isinstance(value, PurePath):
                values[name] = str(value)
        return cls(**values)


SETTING_NAMES = Settings.__struct_fields__
KNOWN_KEYS = RUNNER_KEYS | {"amp", "device", *SETTING_NAMES}


def make_unknown_key_error(key: str) -> UserError:
    """Return the error for the unknown ``key``, with the most similar known key."""
    matches = get_close_matches(key.lower(), KNOWN_KEYS, 1, 0.75)
    hint = f"did you mean {matches[0]}?" if matches else "a helper variable's name can start with _"
    return UserError(f"the config has no setting {key!r}; {hint}")


def list_helper_variables(cfg: Config) -> list[str]:
    """Return the top-level keys that are not settings. Raise ``UserError`` for an unused one.

    In a config that was saved or built in Python, the helpers are already substituted. So a list or
    a dict, such as ``train_pipeline``, is accepted if its value occurs inside a setting, as is any
    variable of a config that a Runner saved.
    """
    if not (helpers := [key for key in cfg if key not in KNOWN_KEYS]):
        return []
    code = _parse_config_text(cfg.text)
    used = _list_read_names(code) | _list_saved_names(code)
    for key in helpers:
        is_substituted = isinstance(cfg[key], list | dict) and any(
            repr(cfg[key]) in repr(cfg[known]) for known in KNOWN_KEYS if known in cfg
        )
        if key not in used and not key.startswith("_") and not is_substituted:
            raise make_unknown_key_error(key)
    return helpers


def _parse_config_text(text: str) -> ast.Module:
    """Parse ``Config.text``, in which each inherited file follows a line with its path."""
    code = "\n".join(line for line in text.splitlines() if not line.endswith(".py") or "#" in line)
    try:
        return ast.parse(code)
    except SyntaxError:  # YAML or JSON, which have no variables
        return ast.parse("")


def _list_saved_names(code: ast.Module) -> set[str]:
    """Return all names if a Runner wrote ``code``: they are sorted, and include ``work_dir``."""
    names = [ast.unparse(line.targets[0]) for line in code.body if isinstance(line, ast.Assign)]
    return set(names) if "work_dir" in names and names == sorted(names) else set()


def _list_read_names(code: ast.Module) -> set[str]:
    nodes = list(ast.walk(code))
    names = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    return names | {n.attr for n in nodes if isinstance(n, ast.Attribute)}  # as in _base_.size
