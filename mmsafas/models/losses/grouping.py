"""The definitions of positive pairs, for the contrastive and triplet losses."""

import torch
from torch import Tensor

from mmsafas.errors import UserError

GROUPINGS = ("domain_label", "label", "ssdg", "instance")


def assign_groups(grouping: str, labels: Tensor, domains: Tensor, num_views: int) -> Tensor:
    """Return ``(rows,)`` group indices, equal for rows that are positives under ``grouping``."""
    if grouping == "instance":
        return torch.arange(len(labels), device=labels.device) // num_views
    if grouping == "ssdg":  # one group for all live rows, and one for each domain's attacks
        return (1 - labels) * (1 + domains)
    return labels if grouping == "label" else 2 * domains + labels


def validate_grouping(grouping: str) -> str:
    """Return ``grouping``, or raise ``UserError`` if it is not in ``GROUPINGS``."""
    if grouping not in GROUPINGS:
        raise UserError(f"positives must be one of {', '.join(GROUPINGS)}, got {grouping!r}")
    return grouping
