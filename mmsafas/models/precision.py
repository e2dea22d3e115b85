"""Context managers that enforce full float32 precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import RLock

import torch
from torch import Tensor

_BACKEND_SETTINGS_LOCK = RLock()


def disable_autocast(tensor: Tensor) -> AbstractContextManager:
    """Disable autocast on the device of ``tensor``, as the head and the losses require."""
    device = tensor.device.type
    available = torch.amp.is_autocast_available(device)
    return torch.autocast(device, enabled=False) if available else nullcontext()


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Disable TF32, whose 10-bit mantissa would make GPU scores differ from a bundle's.

    The settings are process-wide, so a lock serializes threads.
    """
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)  # type: ignore[attr-defined]
    with _BACKEND_SETTINGS_LOCK:
        previous_precisions = [backend.fp32_precision for backend in backends]
        try:
            for backend in backends:
                backend.fp32_precision = "ieee"
            yield
        finally:
            for backend, precision in zip(backends, previous_precisions, strict=True):
                backend.fp32_precision = precision
