"""The supervised contrastive loss, the separability part of SA-FAS."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsafas.errors import UserError
from mmsafas.nn.reductions import masked_mean


class SupConLoss(nn.Module):
    """The supervised contrastive loss (Khosla et al., NeurIPS 2020), optionally by domain.

    The positives ``P(i)`` of row ``i`` are the other rows with the same label and, if domains are
    provided, the same domain. For L2-normalized features ``z`` and temperature ``t``::

        loss_i = -mean_{p in P(i)} log(exp(z_i . z_p / t) / sum_{a != i} exp(z_i . z_a / t))
        loss   = t / base_temperature * mean_i loss_i

    Rows without a positive are excluded from the mean.

    Args:
        temperature: ``t``, which divides the cosine similarities.
        base_temperature: Scales the loss as in the SA-FAS authors' code. None disables the scaling.

    Raises:
        UserError: If ``temperature`` is not positive.

    Example:
        >>> import torch
        >>> first_views, second_views = torch.randn(2, 4, 512)
        >>> labels, domains = torch.tensor([1, 0, 1, 0]), torch.tensor([0, 0, 1, 1])
        >>> features = torch.cat([first_views, second_views])
        >>> SupConLoss(temperature=0.1)(features, labels.repeat(2), domains.repeat(2)).shape
        torch.Size([])
    """

    def __init__(self, temperature: float = 0.1, base_temperature: float | None = 0.07) -> None:
        super().__init__()
        if temperature <= 0:
            raise UserError(f"temperature must be above 0, got {temperature}")
        self.temperature = temperature
        self.scale = temperature / (base_temperature or temperature)

    def forward(self, features: Tensor, labels: Tensor, domains: Tensor | None = None) -> Tensor:
        """Compute the loss of a batch that has one row for each view of each sample.

        Args:
            features: ``(rows, channels)``. They need not be normalized.
            labels: ``(rows,)`` integers.
            domains: ``(rows,)`` integers, or None to define positives by label only.

        Returns:
            A scalar, which is 0 if no row has a positive.
        """
        embeddings = F.normalize(features, dim=1)
        is_diagonal = torch.eye(len(features), dtype=torch.bool, device=features.device)
        is_positive = (labels[:, None] == labels) & ~is_diagonal
        if domains is not None:
            is_positive &= domains[:, None] == domains
        logits = embeddings @ embeddings.T / self.temperature
        logits = logits.masked_fill(is_diagonal, torch.finfo(logits.dtype).min / 2)
        positive_counts = is_positive.sum(1)
        losses = -(logits.log_softmax(1) * is_positive).sum(1) / positive_counts.clamp(min=1)
        return self.scale * masked_mean(losses, positive_counts > 0)
