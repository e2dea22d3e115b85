"""The data preprocessor. Images reach the device as uint8, a quarter of the size of float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor, nn

from mmsafas.errors import UserError
from mmsafas.registry import MODELS
from mmsafas.utils.devices import copy_to_device
from mmsafas.utils.memory import BufferPool


@MODELS.register_module()
class ViewPreprocessor(BaseDataPreprocessor):
    """Moves a batch with any number of views per sample to the device, and normalizes it there.

    It accepts two batch formats. In mmpretrain's, ``inputs`` holds ``(3, H, W)`` BGR images, beside
    ``data_samples``. In that of the mmsafas loops, ``views`` holds one ``(batch, views, H, W, 3)``
    uint8 RGB array for each branch, beside tensors of labels.

    The output's ``inputs`` is a channels-last ``(batch * views, 3, H, W)`` RGB float tensor, or a
    list of them if there are several branches. The views of one sample are adjacent.

    Args:
        mean: The RGB mean, for pixels in ``[0, 255]`` as in mmpretrain. ImageNet's if unset.
        std: The RGB standard deviation, on the same scale.
        num_branches: The number of images in one view of a sample.
        batch_augments: Must be None. ``ImageClassifier`` always passes this argument.

    Raises:
        UserError: If ``batch_augments`` is set.

    Example:
        >>> import torch
        >>> views = torch.zeros(4, 2, 32, 32, 3, dtype=torch.uint8)
        >>> ViewPreprocessor()(dict(views=[views]))["inputs"].shape
        torch.Size([8, 3, 32, 32])
    """

    def __init__(
        self,
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
        num_branches: int = 1,
        batch_augments: None = None,
    ) -> None:
        super().__init__()
        if batch_augments:
            raise UserError(f"ViewPreprocessor requires batch_augments=None, got {batch_augments}")
        self.num_branches, self._buffer_pool = num_branches, BufferPool()
        # Stored in checkpoints, because the weights are valid only with these values.
        self.mean, self.std = (nn.Buffer(torch.tensor(values).float()) for values in (mean, std))

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        if "inputs" in data:
            return self._convert_mmpretrain_batch(data["inputs"], data.get("data_samples"))
        keys = data.keys() & ("gt_label", "domain", "teacher_logits") if training else ()
        labels = {key: copy_to_device(data[key], self.device) for key in keys}
        if "features" in data:  # the cached output of frozen encoders
            features = copy_to_device(data["features"], self.device)
            return {"inputs": features.flatten(0, 1), "data_samples": labels}
        return {"inputs": self.convert_views(data["views"]), "data_samples": labels}

    def convert_views(self, views: Sequence[Tensor | np.ndarray]) -> Tensor | list[Tensor]:
        """Convert one ``(..., H, W, 3)`` uint8 RGB array for each branch to the model's input."""
        tensors = (copy_to_device(torch.as_tensor(view), self.device) for view in views)
        images = [self.normalize_images(tensor.flatten(0, -4)) for tensor in tensors]
        return images if len(images) > 1 else images[0]

    def _convert_mmpretrain_batch(self, inputs: Any, samples: Any) -> dict[str, Any]:
        """Accept one batch (a tensor or a list of images), or a list with a batch for each view."""
        if isinstance(inputs, Tensor) or getattr(inputs[0], "ndim", 0) == 3:
            inputs = [inputs]
        batches = [item if isinstance(item, Tensor) else torch.stack([*item]) for item in inputs]
        branches = [batches[index :: self.num_branches] for index in range(self.num_branches)]
        views = [torch.stack(branch, 1).flip(2).movedim(2, -1) for branch in branches]
        if samples is not None:
            samples = [sample for sample in self.cast_data(samples) for _ in branches[0]]
        return {"inputs": self.convert_views(views), "data_samples": samples}

    def normalize_images(self, images: Tensor) -> Tensor:
        """Map ``(rows, H, W, 3)`` pixels to normalized channels-last ``(rows, 3, H, W)`` floats."""
        # Broadcasting over full pixel rows is far faster than broadcasting over 3 channels.
        width, rows = images.shape[2], images.flatten(2)
        scale, shift = (1 / self.std).repeat(width), (-self.mean / self.std).repeat(width)
        if rows.is_cpu and scale.dtype == torch.float32:
            # A chunk of this size stays in the CPU cache between the cast and the arithmetic.
            chunk_size = max(1, 2**18 * torch.get_num_threads() // rows[0].numel())
            output = torch.from_numpy(self._buffer_pool.empty(rows.shape, np.float32))
            for source, chunk in zip(rows.split(chunk_size), output.split(chunk_size), strict=True):
                torch.addcmul(shift, chunk.copy_(source), scale, out=chunk)
        else:
            output = torch.addcmul(shift, rows, scale)
        return output.view(images.shape).permute(0, 3, 1, 2)
