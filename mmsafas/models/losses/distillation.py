"""Knowledge distillation."""

from torch import Tensor
from torch.nn import functional as F

from mmsafas.errors import UserError
from mmsafas.models.batch import Batch
from mmsafas.models.losses.base import Loss
from mmsafas.registry import MODELS


@MODELS.register_module()
class DistillationLoss(Loss):
    """The Huber loss (delta 8) between the model's logit and a teacher's on the same input.

    The teacher's logit is measured relative to its threshold. Both models need frozen ``Branches``.

    Args:
        teacher: A checkpoint, or a config that ``mmsafas train`` trains first on the same sources.
        loss_weight: As in ``Loss``.
        start_epoch: As in ``Loss``.

    Raises:
        UserError: If a batch has no ``teacher_logits``.
    """

    def __init__(self, teacher: str, loss_weight: float = 1.0, start_epoch: int = 0) -> None:
        super().__init__(loss_weight, start_epoch)
        self.teacher = str(teacher)

    def forward(self, batch: Batch) -> Tensor:
        if batch.teacher_logits is None:
            requirements = "frozen Branches, an unwrapped FASDataset and FASTrainLoop"
            raise UserError(f"DistillationLoss(teacher={self.teacher!r}) needs {requirements}")
        return F.huber_loss(batch.logits, batch.teacher_logits.to(batch.logits), delta=8.0)
