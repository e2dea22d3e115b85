"""The base classes of losses."""

from dataclasses import dataclass

from torch import Tensor, nn

from mmsafas.models.batch import Batch


@dataclass(frozen=True)
class LossContext:
    """The dimensions of the model that a loss is part of.

    Attributes:
        channels: The width of ``Batch.features``.
        num_domains: The number of sources.
        num_planes: The number of hyperplanes in the head.
    """

    channels: int
    num_domains: int
    num_planes: int


class LossTerm(nn.Module):
    """A weighted term of the training objective: a ``Loss``, or the neck.

    A model or a run that does not meet the requirements in the class attributes is rejected.

    Attributes:
        min_domains: The minimum number of sources. Above 1, each batch must also mix them.
        min_views: The minimum number of views of each sample.
        reruns_backbone: The loss runs several backward passes, for which ``torch.compile`` must
            retain its buffers.
        needs_shared_plane: The loss evaluates one classifier on all domains, so the head must have
            ``shared=True``.
    """

    min_domains = 1
    min_views = 1
    reruns_backbone = False
    needs_shared_plane = False

    def __init__(self, loss_weight: float = 1.0, start_epoch: int = 0) -> None:
        super().__init__()
        self.loss_weight, self.start_epoch = loss_weight, start_epoch

    def set_up(self, context: LossContext) -> None:
        """Create the layers whose size depends on the model. The classifier calls this once."""

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the unweighted scalar loss, which by default is the result of ``forward``."""
        return self(batch)

    def get_weight(self, epoch: int) -> float:
        """Return ``loss_weight`` from ``start_epoch`` on, and 0 before it."""
        return self.loss_weight if epoch >= self.start_epoch else 0.0

    def compute_weighted_loss(self, batch: Batch) -> Tensor:
        """Return the scalar that is added to the objective."""
        # Computed even at weight 0, so that its parameters are never unused under DDP.
        return self.compute_loss(batch) * self.get_weight(batch.epoch)


class Loss(LossTerm):
    """The base class of the entries of ``FASClassifier(losses=...)``.

    A subclass implements ``forward(batch)``, which maps a ``Batch`` to an unweighted scalar. It may
    override ``set_up``, and the requirements that ``LossTerm`` lists, such as ``min_domains``.

    Args:
        loss_weight: The factor of the loss in the objective.
        start_epoch: The first epoch, counted from 0, in which the loss has its weight.

    Example:
        >>> import torch
        >>> class FeatureNorm(Loss):
        ...     def forward(self, batch):
        ...         return batch.features.norm(dim=1).mean()
        >>> labels, domains = torch.tensor([1, 0]), torch.tensor([0, 0])
        >>> batch = Batch(torch.ones(2, 4), torch.zeros(2), labels, domains, 1, 1)
        >>> FeatureNorm(loss_weight=0.5).compute_weighted_loss(batch)
        tensor(1.)
    """
