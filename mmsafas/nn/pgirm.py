"""Projected-gradient invariant risk minimization (PG-IRM), the alignment part of SA-FAS."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mmsafas.errors import UserError
from mmsafas.nn.hyperplanes import Hyperplanes


def project_as_released(weights: Tensor, alpha: float) -> Tensor:
    """Rotate each row of ``weights`` toward the row of lowest cosine similarity. Keep its norm."""
    normals = F.normalize(weights, dim=1)
    farthest = (normals @ normals.T).fill_diagonal_(torch.inf).argmin(1)
    rotated = F.normalize(alpha * normals + (1 - alpha) * normals.index_select(0, farthest), dim=1)
    return rotated * weights.norm(dim=1, keepdim=True)


def project_as_published(weights: Tensor, previous_weights: Tensor, alpha: float) -> Tensor:
    """Interpolate each row of ``weights`` toward the farthest other row of ``previous_weights``."""
    distances = (weights[:, None] - previous_weights).square().sum(2)
    farthest = distances.fill_diagonal_(-torch.inf).argmax(1)
    return alpha * weights + (1 - alpha) * previous_weights.index_select(0, farthest)


class PGIRM:
    """Aligns per-domain hyperplanes by a projection after each step of an optimizer.

    Each hyperplane ``w_d`` moves toward ``w_f``, the other hyperplane that is farthest from it::

        released:  w_d <- |w_d| normalize(alpha w_d / |w_d| + (1 - alpha) w_f / |w_f|)
        paper:     w_d <- alpha w_d + (1 - alpha) w_f

    ``released`` selects ``w_f`` by cosine similarity. ``paper`` selects it by Euclidean distance,
    from the weights before the step. Biases and optimizer state are not changed.

    The projection is a step hook of ``optimizer``, so gradient accumulation and steps that a
    ``GradScaler`` skips need no special handling. In distributed training all processes hold the
    same weights, so no communication is needed.

    Args:
        planes: A ``Hyperplanes`` module, or any ``(hyperplanes, channels)`` parameter.
        optimizer: The optimizer that updates ``planes``.
        alpha: The fraction of a hyperplane that each step retains, in ``[0, 1]``. 1 has no effect.
        variant: ``"released"`` for the upstream authors' code, or ``"paper"`` for the published
            algorithm.

    Attributes:
        enabled: Whether steps are followed by the projection. True initially.

    Raises:
        UserError: If ``alpha`` is outside ``[0, 1]``, or ``variant`` is unknown.

    Example:
        >>> import torch
        >>> head = Hyperplanes(512, num_domains=3)
        >>> optimizer = torch.optim.SGD(head.parameters(), lr=5e-3)
        >>> pgirm = PGIRM(head, optimizer, alpha=0.9)
        >>> for epoch in range(100):
        ...     pgirm.enabled = epoch >= 20
        ...     optimizer.step()
        >>> round(head.mean_cosine().item(), 2)
        1.0
    """

    def __init__(
        self,
        planes: Hyperplanes | Tensor,
        optimizer: torch.optim.Optimizer,
        alpha: float = 0.995,
        variant: str = "released",
    ) -> None:
        self.check_settings(alpha, variant)
        self.planes = planes.planes if isinstance(planes, Hyperplanes) else planes
        self.alpha, self.variant, self.enabled = alpha, variant, True
        self._handles = [optimizer.register_step_post_hook(self._project_weights)]
        if variant == "paper":
            self._handles.append(optimizer.register_step_pre_hook(self._copy_weights))

    @staticmethod
    def check_settings(alpha: float, variant: str) -> None:
        """Raise ``UserError`` if the constructor would reject ``alpha`` or ``variant``."""
        if not 0 <= alpha <= 1:
            raise UserError(f"PG-IRM's alpha must be between 0 and 1, got {alpha}")
        if variant not in ("released", "paper"):
            raise UserError(f"PG-IRM's variant must be 'released' or 'paper', got {variant!r}")

    def remove(self) -> None:
        """Remove the hooks from the optimizer, as ``RemovableHandle.remove`` does."""
        for handle in self._handles:
            handle.remove()

    def _copy_weights(self, *_: Any) -> None:
        self._previous_weights = self.planes.detach().clone()

    @torch.no_grad()
    def _project_weights(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if not self.enabled or len(self.planes) < 2:
            return
        with torch.autocast(self.planes.device.type, enabled=False):
            if self.variant == "paper":
                projected = project_as_published(self.planes, self._previous_weights, self.alpha)
            else:
                projected = project_as_released(self.planes, self.alpha)
        # A fused optimizer is called even on overflow, and skips its update on the device.
        if (overflowed := getattr(optimizer, "found_inf", None)) is not None:
            projected = torch.where(overflowed > 0, self.planes, projected)
        self.planes.copy_(projected)
