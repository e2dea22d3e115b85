"""Training sets for SGAN."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from mmsafas.datasets import FASDataset
from mmsafas.errors import UserError
from mmsafas.registry import DATASETS


@DATASETS.register_module()
class GaussianGrid(Dataset):
    """2D points from a square grid of narrow Gaussians, the standard test of mode coverage.

    Args:
        side: The number of modes along each axis, at a spacing of 1.
        deviation: The standard deviation of each mode.
        size: The number of points.
    """

    def __init__(self, side: int = 5, deviation: float = 0.05, size: int = 25_600) -> None:
        axis = torch.arange(side) - (side - 1) / 2
        self.modes, self.deviation = torch.cartesian_prod(axis, axis), deviation
        noise = torch.randn(size, 2, generator=torch.Generator().manual_seed(0))
        self.points = self.modes[torch.arange(size) % len(self.modes)] + deviation * noise
        self.metainfo: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return {"inputs": self.points[index]}

    def compute_coverage(self, samples: Tensor) -> dict[str, float]:
        """Measure how well ``samples``, of shape ``(count, 2)``, cover the modes.

        Returns:
            ``good_share``, the fraction of samples within 3 standard deviations of a mode,
                and
            ``modes``, the number of modes with at least a tenth of their expected sample
                count.
        """
        distance, mode = torch.cdist(samples, self.modes).min(1)
        is_close = distance < 3 * self.deviation
        counts = torch.bincount(mode[is_close], minlength=len(self.modes))
        covered = counts >= len(samples) / len(self.modes) / 10
        return {"modes": int(covered.sum()), "good_share": is_close.float().mean().item()}


@DATASETS.register_module()
class AttackCrops(FASDataset):
    """The attack crops of one source, without the subjects that are held out for the threshold.

    Args:
        **options: The arguments of ``FASDataset``.

    Raises:
        UserError: There is not exactly one source, or it has fewer than 8 attack clips.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if len(self.sources) != 1:
            raise UserError(f"SGAN requires one source, got {self.sources}; pass --sources DOMAIN")
        self.get_subset_(np.flatnonzero(self.get_gt_labels() == 0).tolist())
        if len(self) < 8:
            raise UserError(f"SGAN requires at least 8 attack clips, got {len(self)}")
