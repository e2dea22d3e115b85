"""Domain-adversarial training."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsafas.models.batch import Batch, masked_mean
from mmsafas.models.losses.base import Loss, LossContext
from mmsafas.registry import MODELS


@MODELS.register_module()
class DomainAdversary(Loss):
    """DANN (Ganin et al., 2016): the cross-entropy of a domain classifier behind gradient reversal.

    The classifier learns to predict the domain from the features. The backbone receives its
    gradient multiplied by ``-tanh(5 * batch.progress)``, which is DANN's schedule.

    Args:
        hidden: The hidden width of the two-layer domain classifier.
        live_only: Use only the live rows, as SSDG does.
        normalise: L2-normalize the features first.
        **options: The arguments of ``Loss``.
    """

    min_domains = 2

    def __init__(
        self, hidden: int = 256, live_only: bool = False, normalise: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        self.hidden_width, self.live_only, self.normalize = hidden, live_only, normalise

    def set_up(self, context: LossContext) -> None:
        # The domain classifier. Its name is part of the keys in stored checkpoints.
        self.judge = nn.Sequential(
            nn.Linear(context.channels, self.hidden_width),
            nn.ReLU(),
            nn.Linear(self.hidden_width, context.num_domains),
        )

    def forward(self, batch: Batch) -> Tensor:
        features = F.normalize(batch.features, dim=1) if self.normalize else batch.features
        strength = math.tanh(5 * batch.progress)
        reversed_features = features.detach() - strength * (features - features.detach())
        losses = F.cross_entropy(self.judge(reversed_features), batch.domains, reduction="none")
        return masked_mean(losses, batch.labels if self.live_only else torch.ones_like(losses))
