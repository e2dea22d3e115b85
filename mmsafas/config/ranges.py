"""The values that a config's numeric settings may take, checked before anything is built."""

import math
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from numbers import Integral, Real
from typing import Any, NamedTuple

from mmsafas.errors import UserError


class _Range(NamedTuple):
    """Finite numbers from ``minimum`` to ``maximum``, and the values in ``extra``."""

    description: str
    minimum: float
    maximum: float = math.inf
    number_type: type = Real
    extra: tuple[Any, ...] = ()

    def contains(self, value: Any) -> bool:
        is_number = isinstance(value, self.number_type) and not isinstance(value, bool)
        in_range = is_number and math.isfinite(value) and self.minimum <= value <= self.maximum
        return in_range or value in self.extra


_COUNT = _Range("an integer of at least 1", 1, number_type=Integral)
_INDEX = _Range("an integer of at least 0", 0, number_type=Integral)
_NON_NEGATIVE = _Range("a number of at least 0", 0)
_POSITIVE = _Range("a number above 0", math.ulp(0))
_FRACTION = _Range("a number from 0 to 1", 0, 1)
_LENGTH = ("train_cfg.max_epochs", "train_cfg.max_iters", "train_cfg.val_interval")

#: Patterns of dotted keys, by the range of their values.
_RANGES = {
    _COUNT: (
        *_LENGTH,
        *(f"{key}.*" for key in _LENGTH),  # one value for each protocol
        *("*_dataloader.batch_size", "*.num_views", "optim_wrapper.accumulative_counts"),
        *("default_hooks.logger.interval", "auto_scale_lr.base_batch_size", "val_cfg.folds"),
        *("model.num_domains", "model.backbone.cached_passes"),
    ),
    _COUNT._replace(description="an integer of at least 1, or None", extra=(None,)): (
        *("model.input_size", "model.backbone.input_size", "model.backbone.adapter"),
        *(f"model.backbone.branches.*.{key}" for key in ("input_size", "blocks", "stages")),
        *("model.neck.projector", "*_dataloader.prefetch_factor"),
    ),
    _INDEX: ("*.start_epoch", "param_scheduler*.milestones.*"),
    _INDEX._replace(description="an integer of at least 0, or 'auto'", extra=("auto",)): (
        "*_dataloader.num_workers",
    ),
    _Range("an integer from 0 to 4294967295, or None", 0, 2**32 - 1, Integral, (None,)): (
        "randomness.seed",
    ),
    _COUNT._replace(description="an integer of at least 1, or -1", extra=(-1,)): (
        "default_hooks.checkpoint.interval",
        "default_hooks.checkpoint.max_keep_ckpts",
    ),
    _NON_NEGATIVE: (
        *(f"optim_wrapper.*.{key}" for key in ("lr", "weight_decay", "lr_mult", "decay_mult")),
        *("model.*.loss_weight", "model.losses.*.rho", "model.losses.*.gamma"),
    ),
    _POSITIVE: ("model.neck.temperature", "param_scheduler*.gamma", "optim_wrapper.*.max_norm"),
    _POSITIVE._replace(description="a number above 0, or None", extra=(None,)): (
        "model.head.scale",
        "model.neck.base_temperature",
    ),
    _FRACTION: ("optim_wrapper.optimizer.momentum", "default_hooks.pgirm.alpha"),
}


def check_ranges(settings: Mapping[str, Any]) -> None:
    """Raise ``UserError`` for the first value that is outside its key's range."""
    for key, value in _flatten_settings(settings):
        for allowed, patterns in _RANGES.items():
            if any(fnmatchcase(key, pattern) for pattern in patterns):
                _check_range(key, value, allowed)


def check_option_type(settings: Mapping[str, Any], key: str, value: Any) -> None:
    """Raise ``UserError`` if the option ``key=value`` replaces a float with a mistyped one."""
    previous = dict(_flatten_settings(settings)).get(key)
    if isinstance(previous, float) and (isinstance(value, str | float) or _is_decimal_comma(value)):
        _check_range(key, value, _Range("a number", -math.inf))


def _check_range(key: str, value: Any, allowed: _Range) -> None:
    if key.startswith(_LENGTH) and isinstance(value, float) and value.is_integer():
        value = int(value)  # as MMEngine reads it
    if not allowed.contains(value):
        hint = "; the decimal separator is a point" * _is_decimal_comma(value)
        raise UserError(f"{key} must be {allowed.description}, got {value!r}{hint}")


def _is_decimal_comma(value: Any) -> bool:
    """Return whether ``value`` is what ``--cfg-options`` makes of ``0,01``: two integers."""
    return isinstance(value, list) and [type(item) for item in value] == [int, int]


def _flatten_settings(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its dotted key."""
    if isinstance(value, Mapping):
        children = list(value.items())
    elif isinstance(value, list | tuple) and (
        "milestones" in key or any(isinstance(item, Mapping) for item in value)
    ):
        children = list(enumerate(value))
    else:
        yield key, value
        return
    for name, child in children:
        yield from _flatten_settings(child, f"{key}.{name}" if key else name)
