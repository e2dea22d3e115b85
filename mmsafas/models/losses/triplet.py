"""The batch-hard triplet loss."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from mmsafas.models.batch import Batch, masked_mean
from mmsafas.models.losses.base import Loss
from mmsafas.models.losses.grouping import assign_groups, validate_grouping
from mmsafas.registry import MODELS


@MODELS.register_module()
class TripletLoss(Loss):
    """The batch-hard triplet loss (Hermans et al., 2017) on L2-normalized features.

    With ``D`` the Euclidean distance, over the rows that have a positive and a negative::

        loss = mean_i max(0, max_positive D(i, p) - min_negative D(i, n) + margin)

    Args:
        margin: The distance by which the nearest negative should exceed the farthest positive.
        positives: As in ``SupConNeck``.
        **options: The arguments of ``Loss``.

    Raises:
        UserError: If ``positives`` is unknown.
    """

    def __init__(
        self, margin: float = 0.1, positives: str = "domain_label", **options: Any
    ) -> None:
        super().__init__(**options)
        self.margin, self.positives = margin, validate_grouping(positives)

    def forward(self, batch: Batch) -> Tensor:
        points = F.normalize(batch.features, dim=1)
        distances = (2 - 2 * points @ points.T).clamp(min=1e-12).sqrt()  # sqrt'(0) is infinite
        groups = assign_groups(self.positives, batch.labels, batch.domains, batch.num_views)
        is_same_group = groups[:, None] == groups
        farthest_positive = distances.masked_fill(~is_same_group, 0).amax(1)
        nearest_negative = distances.masked_fill(is_same_group, 2).amin(1)
        has_both = (is_same_group.sum(1) > 1) & (~is_same_group).any(1)
        return masked_mean(F.relu(farthest_positive - nearest_negative + self.margin), has_both)
