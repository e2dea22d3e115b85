"""ONNX Runtime sessions, for a bundle's network and its detector."""

import os
from pathlib import Path
from typing import Any

from mmsafas.errors import UserError
from mmsafas.inference.forks import keep_alive_after_fork

# ONNX Runtime's telemetry reports usage to its vendor, and its thread hangs a forked child's
# exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def open_session(graph: bytes, origin: Path, thread_count: int) -> Any:
    """Return a CPU session of the serialized ``graph``. ``origin`` is its path, for errors."""
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise UserError("a bundle runs on onnxruntime; install the extra `export`") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # frees idle cores
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception:  # ONNX Runtime's errors have no common base class
        raise UserError(f"{origin} is missing or corrupt") from None
    keep_alive_after_fork(session)
    return session
