"""Fork safety: a child has none of its parent's threads, so waiting for one of them hangs."""

import ctypes
import os
import sys
from typing import Any
from weakref import WeakSet

_thread_owners: WeakSet[Any] = WeakSet()
_torch_was_inherited = False


def keep_alive_after_fork(owner: Any) -> None:
    """Never free ``owner`` in a child. An ONNX Runtime session, for one, joins its threads then."""
    _thread_owners.add(owner)


def avoid_inherited_torch_threads() -> None:
    """In a forked child, limit torch to the calling thread, as a data loader's workers do."""
    if _torch_was_inherited:
        sys.modules["torch"].set_num_threads(1)


def _handle_fork() -> None:
    global _torch_was_inherited
    _torch_was_inherited = "torch" in sys.modules
    for owner in _thread_owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))  # survives interpreter shutdown


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_handle_fork)
