"""Shared memory that data workers write batches into, and that the main process reads.

torch allocates new shared memory for each batch. Faulting in and unmapping its pages costs about as
much as making the views, and part of that falls on the main process, which more workers cannot
relieve. ``python -m benchmarks pools`` measures the gain.
"""

import math
import mmap
import os
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

_SLOTS_PER_WORKER = 4  # two prefetched, one in use, one about to be dropped
_POOLS: weakref.WeakValueDictionary[int, BatchPool] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class _Slot:
    """What a worker sends instead of the pixels. Unpickling it gives the tensor."""

    pool: int
    index: int
    shape: tuple[int, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive_batch, (self.pool, self.index, self.shape)


class BatchPool:
    """Memory shared with forked workers. A slot is reused only once its tensor is dropped."""

    def __init__(self, workers: int, batch_bytes: int) -> None:
        slots = workers * _SLOTS_PER_WORKER
        self.batch_bytes, self.workers, self._id = batch_bytes, workers, id(self)
        self.memory = mmap.mmap(-1, slots * batch_bytes)
        self.busy = mmap.mmap(-1, slots)
        _POOLS[self._id] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as None, since a spawned worker cannot share this memory."""
        return type(None), ()

    def acquire_slot(self, shape: tuple[int, ...]) -> _Slot | None:
        """Return a free slot of the calling worker, or None. Per-worker slots need no lock."""
        worker = get_worker_info()
        if worker is None or worker.id >= self.workers or math.prod(shape) > self.batch_bytes:
            return None
        first = worker.id * _SLOTS_PER_WORKER
        if (index := self.busy.find(b"\0", first, first + _SLOTS_PER_WORKER)) < 0:
            return None
        self.busy[index] = 1
        return _Slot(self._id, index, shape)

    def release_slot(self, index: int, owner_pid: int) -> None:
        if os.getpid() == owner_pid:  # not in a later fork, which has a copy of the tensor
            self.busy[index] = 0

    def get_array(self, index: int, shape: tuple[int, ...]) -> np.ndarray:
        return np.ndarray(shape, np.uint8, self.memory, index * self.batch_bytes)


def _receive_batch(pool_id: int, index: int, shape: tuple[int, ...]) -> torch.Tensor:
    pool = _POOLS[pool_id]
    array = pool.get_array(index, shape)
    weakref.finalize(array, pool.release_slot, index, os.getpid())
    return torch.from_numpy(array)
