"""Registered losses for ``FASClassifier(losses=...)``. The contrastive loss is ``SupConNeck``."""

from mmsafas.models.losses.adversary import DomainAdversary
from mmsafas.models.losses.base import Loss
from mmsafas.models.losses.distillation import DistillationLoss
from mmsafas.models.losses.gacfas import GradientAlignment
from mmsafas.models.losses.invariance import FeatureVariance, IRMPenalty, RiskVariance
from mmsafas.models.losses.simsiam import SimSiamLoss
from mmsafas.models.losses.triplet import TripletLoss

__all__ = [
    "DistillationLoss",
    "DomainAdversary",
    "FeatureVariance",
    "GradientAlignment",
    "IRMPenalty",
    "Loss",
    "RiskVariance",
    "SimSiamLoss",
    "TripletLoss",
]
