"""Means over subsets of a batch. Masks replace boolean indexing, which would synchronize a GPU."""

import torch
from torch import Tensor
from torch.nn import functional as F


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Average the elements of ``values`` that ``mask`` selects.

    Args:
        values: A tensor of any shape.
        mask: Booleans, or 0 and 1, of the same shape.

    Returns:
        A scalar, which is 0 if ``mask`` selects nothing.
    """
    return (values * mask).sum() / mask.sum().clamp(min=1)


def compute_domain_means(values: Tensor, domains: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the mean of ``values`` in each of ``count`` domains, and a mask of non-empty ones."""
    members = (torch.arange(count, device=values.device)[:, None] == domains).to(values.dtype)
    row_counts = members.sum(1)
    return (members / row_counts.clamp(min=1)[:, None]) @ values, row_counts.clamp(max=1)


def compute_domain_risks(
    logits: Tensor, labels: Tensor, domains: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Return the binary cross-entropy of each of ``count`` domains, and which are non-empty."""
    losses = F.binary_cross_entropy_with_logits(logits, labels.to(logits.dtype), reduction="none")
    return compute_domain_means(losses, domains, count)
