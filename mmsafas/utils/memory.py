"""Reuses the memory of batches: the page faults of new memory cost more than filling it.

``python -m benchmarks pools`` measures the gain.
"""

import math
import weakref
from typing import Any

import numpy as np


class BufferPool:
    """Allocates arrays in buffers that no earlier array references any longer.

    It keeps two buffers, since a loop still references one batch while the next is built.
    """

    def __init__(self) -> None:
        self._buffers: list[tuple[np.ndarray, weakref.ref[np.ndarray]]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, ()

    def empty(self, shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray:
        """Return an uninitialized array, as ``numpy.empty`` does."""
        item_count = math.prod(shape)
        byte_count = item_count * np.dtype(dtype).itemsize
        free_buffers = [
            buffer
            for buffer, reference in self._buffers
            if reference() is None and len(buffer) >= byte_count
        ]
        buffer = free_buffers[0] if free_buffers else np.empty(byte_count, np.uint8)
        # With a memoryview as its base, every view of this array keeps the array itself alive.
        flat_array = np.frombuffer(buffer.data, dtype, item_count)
        other_entries = [entry for entry in self._buffers if entry[0] is not buffer]
        self._buffers = [*other_entries[-1:], (buffer, weakref.ref(flat_array))]
        return flat_array.reshape(shape)
