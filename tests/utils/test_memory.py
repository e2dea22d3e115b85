import numpy as np
import torch

from mmsafas.utils.memory import BufferPool


def test_buffer_pool_reuses_only_unreferenced_buffers():
    pool = BufferPool()
    tensor = torch.from_numpy(pool.empty((4, 4), np.float32)[1])[2:].fill_(7)
    second = pool.empty((4, 4), np.float32)
    second[:] = 0
    assert tensor.tolist() == [7, 7]
    address = second.ctypes.data
    del second
    assert pool.empty((2, 4), np.uint8).ctypes.data == address
