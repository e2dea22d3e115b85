"""From a data root to batches of uint8 views."""

from mmsafas.datasets.dataset import FASDataset
from mmsafas.datasets.sampler import DomainBalancedSampler
from mmsafas.datasets.transforms import (
    CenterView,
    RandomScenes,
    RandomViews,
    SimulateAttacks,
    SimulateConditions,
)

__all__ = [
    "CenterView",
    "DomainBalancedSampler",
    "FASDataset",
    "RandomScenes",
    "RandomViews",
    "SimulateAttacks",
    "SimulateConditions",
]
