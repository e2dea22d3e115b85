"""The contrastive loss as an mmpretrain neck."""

from mmengine.logging import MessageHub
from torch import Tensor, nn

from mmsafas.compat import patch_classifier_for_neck_losses
from mmsafas.errors import UserError
from mmsafas.models.backbone import Features, pool_features
from mmsafas.models.batch import Batch, Labels, count_sample_views, expand_labels
from mmsafas.models.losses.base import LossContext, LossTerm
from mmsafas.models.losses.grouping import assign_groups, validate_grouping
from mmsafas.models.precision import disable_autocast
from mmsafas.nn import SupConLoss
from mmsafas.registry import MODELS


@MODELS.register_module()
class SupConNeck(LossTerm):
    """A neck that returns its input unchanged, and adds ``mmsafas.nn.SupConLoss`` in training.

    It works in ``FASClassifier`` and in mmpretrain's ``ImageClassifier``. The weighted loss is
    logged as ``loss_contrast``.

    Args:
        temperature: As in ``SupConLoss``.
        base_temperature: As in ``SupConLoss``.
        positives: Which views are positives of each other: those of the same ``"domain_label"``
            (SA-FAS), ``"label"`` or ``"instance"`` (SimCLR); or with ``"ssdg"``, all live views,
            and the attacks of the same domain.
        projector: The output width of a two-layer projection head. None uses the features directly.
        in_channels: The number of feature channels. Required only for a ``projector`` in an
            ``ImageClassifier``.
        loss_weight: The factor of the loss.
        start_epoch: The first epoch, counted from 0, in which the loss has its weight.

    Raises:
        UserError: If ``positives`` is unknown, or ``temperature`` is not positive.

    Example:
        >>> import torch
        >>> neck, feats = SupConNeck(positives="label"), torch.randn(4, 512)
        >>> neck(feats) is feats
        True
        >>> labels = dict(gt_label=torch.tensor([1, 0]), domain=torch.tensor([0, 1]))
        >>> list(neck.compute_neck_loss(feats, labels))
        ['loss_contrast']
    """

    def __init__(
        self,
        temperature: float = 0.1,
        base_temperature: float | None = 0.07,
        positives: str = "domain_label",
        projector: int | None = None,
        in_channels: int | None = None,
        loss_weight: float = 0.1,
        start_epoch: int = 0,
    ) -> None:
        super().__init__(loss_weight, start_epoch)
        patch_classifier_for_neck_losses()
        self.criterion = SupConLoss(temperature, base_temperature)
        self.positives, self.projector_width = validate_grouping(positives), projector
        self.min_views = 2 if positives == "instance" else 1
        self.projector = self._build_projector(in_channels)

    def set_up(self, context: LossContext) -> None:
        self.projector = self._build_projector(context.channels)

    def _build_projector(self, channels: int | None) -> nn.Module:
        if not (channels and self.projector_width):
            return nn.Identity()
        hidden_layer = nn.Linear(channels, channels)
        return nn.Sequential(hidden_layer, nn.ReLU(), nn.Linear(channels, self.projector_width))

    def forward(self, feats: Features) -> Features:
        return feats

    def compute_loss(self, batch: Batch) -> Tensor:
        groups = assign_groups(self.positives, batch.labels, batch.domains, batch.num_views)
        return self.criterion(self.projector(batch.features), groups)

    def compute_neck_loss(self, feats: Features, data_samples: Labels) -> dict[str, Tensor]:
        """Compute ``loss_contrast`` for an ``ImageClassifier`` that ``mmsafas.compat`` patches."""
        if self.projector_width and isinstance(self.projector, nn.Identity):
            raise UserError(f"SupConNeck(projector={self.projector_width}) needs in_channels here")
        features = pool_features(feats)
        features = features.float() if features.itemsize < 4 else features
        needs_domains = self.positives in ("domain_label", "ssdg")
        labels, domains = expand_labels(data_samples, features, needs_domains)
        num_views = count_sample_views(data_samples, features)
        groups = assign_groups(self.positives, labels, domains, num_views)
        # mmpretrain's classifier passes no epoch, and MMEngine publishes it only here.
        epoch = MessageHub.get_current_instance().get_info("epoch", 0)
        with disable_autocast(features):
            loss = self.criterion(self.projector(features), groups)
        return {"loss_contrast": loss * self.get_weight(epoch)}
