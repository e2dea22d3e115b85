"""Collective operations that let losses and batch normalization use the batch of all ranks."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from mmengine.dist import get_dist_info, get_world_size
from torch import Tensor, distributed
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class _Gather(torch.autograd.Function):
    """Sums gradients over ranks, because each rank computes the full loss and DDP then averages."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows) for _ in range(distributed.get_world_size())]
        distributed.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        rank, world_size = get_dist_info()
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(gradient)
        return gradient.chunk(world_size)[rank]


def gather_rows(rows: Tensor) -> Tensor:
    """Concatenate ``rows`` from all ranks, differentiably."""
    return rows if get_world_size() == 1 else _Gather.apply(rows.contiguous())


def _apply_sync_batch_norm(
    values: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return F.batch_norm(values, running_mean, running_var, weight, bias, False, momentum, eps)
    channels_last = values.to(torch.promote_types(values.dtype, torch.float32)).movedim(1, -1)
    rank_statistics = torch.var_mean(channels_last, tuple(range(values.ndim - 1)), correction=0)
    variances, means = gather_rows(torch.stack(rank_statistics)[None]).unbind(1)
    mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
    if running_mean is not None and running_var is not None:
        count = values.numel() // len(mean) * len(means)
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    normalized = (channels_last - mean) * scale + (0 if bias is None else bias)
    return normalized.movedim(-1, 1).to(values.dtype)


class _SyncBatchNormMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_apply_sync_batch_norm if func is F.batch_norm else func)(*args, **kwargs or {})


def synchronize_batch_norm(weight: Tensor) -> AbstractContextManager:
    """Synchronize batch statistics if ``weight`` is on the CPU, which ``SyncBatchNorm`` rejects."""
    return _SyncBatchNormMode() if weight.is_cpu and get_world_size() > 1 else nullcontext()
