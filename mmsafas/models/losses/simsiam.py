"""The self-supervised SimSiam loss."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from mmsafas.models.batch import Batch
from mmsafas.models.losses.base import Loss, LossContext
from mmsafas.registry import MODELS


def _build_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    layers = (nn.Linear(inputs, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU())
    return nn.Sequential(*layers, nn.Linear(hidden, outputs))


@MODELS.register_module()
class SimSiamLoss(Loss):
    """SimSiam (Chen and He, 2021): predicts the projection of one view from that of another.

    For the projections ``p`` and ``q`` of two views of a sample, in both orders::

        loss = -mean cosine(predictor(p), stop_gradient(q))

    It requires at least two views of each sample.

    Args:
        width: The width of the projections.
        **options: The arguments of ``Loss``.
    """

    min_views = 2

    def __init__(self, width: int = 512, **options: Any) -> None:
        super().__init__(**options)
        self.width = width

    def set_up(self, context: LossContext) -> None:
        self.projector = _build_mlp(context.channels, self.width, self.width)
        self.predictor = _build_mlp(self.width, self.width // 4, self.width)

    def forward(self, batch: Batch) -> Tensor:
        projections = self.projector(batch.features)
        targets = projections.detach().unflatten(0, (-1, batch.num_views)).roll(1, 1).flatten(0, 1)
        return -F.cosine_similarity(self.predictor(projections), targets).mean()
