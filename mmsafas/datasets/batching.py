"""Builds a full batch at once, without a tensor or a data sample for each item."""

from typing import Any

import cv2
import numpy as np
import torch

from mmsafas.datasets.dataset import FASDataset
from mmsafas.datasets.shared_batches import BatchPool
from mmsafas.errors import UserError
from mmsafas.utils.memory import BufferPool

LABEL_KEYS = ("gt_label", "domain", "clip")


def get_sample_images(sample: dict[str, Any]) -> list[np.ndarray]:
    """Return a pipeline's output images: for each view in order, one for each branch."""
    images = sample["img"] if isinstance(sample["img"], list) else [sample["img"]]
    for image in images:
        if getattr(image, "dtype", None) != np.uint8 or image.shape[2:] != (3,):
            description = f"{getattr(image, 'dtype', type(image).__name__)} {np.shape(image)}"
            raise UserError(
                f"the pipeline must give uint8 images of three channels, not {description}; "
                "leave out steps such as Normalize, since the model normalizes its input"
            )
    return images


class BatchMaker:
    """Make a batch: ``views``, a uint8 RGB ``(batch, views, H, W, 3)`` per branch, and labels.

    Each image is copied into the batch immediately, while it is still in the CPU cache.
    """

    def __init__(self) -> None:
        self.pool: BatchPool | None = None
        self._buffer_pool = BufferPool()

    def __call__(self, dataset: FASDataset, indices: list[int]) -> dict[str, Any]:
        branch_count = len(dataset.view_step.views) if dataset.view_step else 1
        arrays, views, labels = list[np.ndarray](), list[Any](), []
        for row, index in enumerate(indices):
            images = get_sample_images(sample := dataset.transform_sample(index))
            for first_image in images[:branch_count] if row == 0 else ():
                array, view = self._allocate_batch(
                    (len(indices), len(images) // branch_count, *first_image.shape)
                )
                arrays.append(array)
                views.append(view)
            for image_index, image in enumerate(images):
                out = arrays[image_index % branch_count][row, image_index // branch_count]
                if out.shape != image.shape:
                    raise UserError(
                        f"the pipeline must give one image size, got {out.shape} and {image.shape}"
                    )
                cv2.cvtColor(image, cv2.COLOR_BGR2RGB, out)
            labels.append([sample[key] for key in LABEL_KEYS])
        pack = _LabelColumn if torch.utils.data.get_worker_info() else torch.tensor
        columns = map(pack, zip(*labels, strict=True))
        return {"views": views, **dict(zip(LABEL_KEYS, columns, strict=True))}

    def _allocate_batch(self, shape: tuple[int, ...]) -> tuple[np.ndarray, Any]:
        """Return an array to fill, and the object that represents it in the batch."""
        if self.pool and (slot := self.pool.acquire_slot(shape)):
            return self.pool.get_array(slot.index, shape), slot
        array = self._buffer_pool.empty(shape, np.uint8)
        return array, torch.from_numpy(array)


class _LabelColumn(list):
    """Labels that are pickled as a list and unpickled as a tensor. Sending a tensor is slower."""

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.tensor, (list(self),)


def skip_collation(batch: Any) -> Any:
    """Return ``batch`` unchanged: the ``collate_fn`` for a data set that makes full batches."""
    return batch
