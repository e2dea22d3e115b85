"""Pooling with stochastic spatial sampling."""

from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsafas.errors import UserError


class S3Pool(nn.Module):
    """S3Pool (Zhai et al., CVPR 2017): max pooling at stride 1, then random downsampling.

    In training, rows and columns are divided into strips of ``grid_size``, and
    ``grid_size / stride`` of each strip are sampled, in order and independently for each image. In
    evaluation, average pooling replaces the sampling. Both map ``(batch, channels, H, W)`` to
    ``(batch, channels, ceil(H / stride), ceil(W / stride))``.

    Args:
        kernel_size: The window size of the max pooling.
        stride: The downsampling factor.
        grid_size: The width of a strip. Larger values distort the feature map more.

    Raises:
        UserError: If an argument is below 1, or ``stride`` does not divide ``grid_size``.

    Example:
        >>> import torch
        >>> S3Pool(stride=2, grid_size=4)(torch.randn(2, 8, 16, 15)).shape
        torch.Size([2, 8, 8, 8])
    """

    def __init__(self, kernel_size: int = 2, stride: int = 2, grid_size: int = 2) -> None:
        super().__init__()
        if min(kernel_size, stride, grid_size) < 1 or grid_size % stride:
            raise UserError(
                "S3Pool requires positive sizes and a stride that divides grid_size, "
                f"got {kernel_size=}, {stride=}, {grid_size=}"
            )
        self.kernel_size, self.stride, self.grid_size = kernel_size, stride, grid_size

    def forward(self, maps: Tensor) -> Tensor:
        batch, _, height, width = maps.shape
        # An even kernel yields one extra row and column, which are dropped at the top and left.
        maps = F.max_pool2d(maps, self.kernel_size, 1, self.kernel_size // 2)
        maps = maps[..., -height:, -width:]
        if not self.training:
            return F.avg_pool2d(maps, self.stride, ceil_mode=True)
        samples = torch.arange(batch, device=maps.device)[:, None, None]
        rows, columns = (self._sample_indices(batch, size, maps.device) for size in (height, width))
        return maps[samples, :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)

    def _sample_indices(self, batch: int, size: int, device: torch.device) -> Tensor:
        """Return ``(batch, ceil(size / stride))`` ascending indices. A last strip may be short."""
        strips, remainder = divmod(size, self.grid_size)
        indices = []
        for start, count, length in (0, strips, self.grid_size), (size - remainder, 1, remainder):
            shuffled = torch.rand(batch, count, length, device=device).argsort(2)
            selected = shuffled[..., : ceil(length / self.stride)].sort(2).values
            offsets = start + length * torch.arange(count, device=device)[:, None]
            indices.append((selected + offsets).flatten(1))
        return torch.cat(indices, dim=1)
