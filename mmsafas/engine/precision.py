"""Mixed precision on any device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.optim import OptimWrapper

from mmsafas.errors import UserError
from mmsafas.registry import OPTIM_WRAPPERS


@OPTIM_WRAPPERS.register_module()
class Bfloat16OptimWrapper(OptimWrapper):
    """Run the forward pass under bfloat16 autocast, which needs no loss scaling.

    Unlike MMEngine's ``AmpOptimWrapper``, it supports the CPU. It takes the arguments of
    ``OptimWrapper``.
    """

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        device = next(model.parameters()).device.type
        with super().optim_context(model), torch.autocast(device, torch.bfloat16):
            yield


def select_optim_wrapper(config: Any, amp: Any, model: torch.nn.Module) -> Any:
    """Return the optimizer wrapper's ``config`` with the type that ``amp`` needs for ``model``.

    The result is not saved, so a saved config or a resumed run suits any other GPU. A wrapper type
    other than ``OptimWrapper`` is kept.
    """
    if amp not in (None, True, False):
        raise UserError(f"amp must be True or False, got {amp!r}")
    if not amp or not isinstance(config, dict) or config.get("type") not in (None, "OptimWrapper"):
        return config
    on_cuda = any(parameter.is_cuda for parameter in model.parameters())
    if on_cuda and not torch.cuda.is_bf16_supported(including_emulation=False):
        return {**config, "type": "AmpOptimWrapper", "dtype": "float16"}
    return {**config, "type": "mmsafas.Bfloat16OptimWrapper"}
