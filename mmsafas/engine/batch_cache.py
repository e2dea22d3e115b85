"""Validation batches that are decoded once and then served from memory."""

import os
from collections.abc import Iterator
from typing import Any

import psutil
from torch.utils.data import DataLoader

from mmsafas.datasets import CenterView, FASDataset
from mmsafas.datasets.batching import BatchMaker

#: The most that the processes of one machine cache together, in bytes and as a fraction of the
#: available memory. A larger validation set is decoded in every pass.
MAX_CACHE_BYTES, MAX_MEMORY_FRACTION = 4 * 2**30, 0.1


class CachingLoader:
    """A wrapper that caches the batches of a deterministic ``DataLoader`` in its first pass."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        self._batches: list[Any] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        if self._batches is None:
            self._batches = list(self._loader)
            stop_workers(self._loader)
        return iter(self._batches)


def cache_batches(loader: DataLoader) -> DataLoader | CachingLoader:
    """Wrap ``loader`` if it needs workers, is deterministic, and fits in the cache."""
    dataset = loader.dataset
    if not (
        loader.num_workers
        and isinstance(dataset, FASDataset)
        and isinstance(dataset.make_batch, BatchMaker)
        and [type(step) for step in dataset.pipeline.transforms] == [CenterView]
    ):
        return loader
    sample_bytes = sum(3 * view.size**2 for view in dataset.pipeline.transforms[0].views)
    total_bytes = len(loader) * (loader.batch_size or 1) * sample_bytes
    limit = min(MAX_CACHE_BYTES, MAX_MEMORY_FRACTION * psutil.virtual_memory().available)
    fits = total_bytes * int(os.environ.get("LOCAL_WORLD_SIZE", "1")) <= limit
    return CachingLoader(loader) if fits else loader


def stop_workers(loader: DataLoader) -> None:
    """Shut down persistent workers. A later pass starts new ones."""
    if loader._iterator is not None:
        loader._iterator._shutdown_workers()  # type: ignore[attr-defined]
        loader._iterator = None
