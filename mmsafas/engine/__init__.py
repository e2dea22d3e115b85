"""The runner, loops and hooks, and the functions ``train`` and ``test``."""

from mmsafas.engine.frozen.cross_validation import LeaveSourcesOutLoop
from mmsafas.engine.hooks.checkpoint import SafeCheckpointHook
from mmsafas.engine.hooks.monitor import DeferredInfoHook, StopWhenConvergedHook
from mmsafas.engine.hooks.pgirm import PGIRMHook
from mmsafas.engine.loops import FASTestLoop, FASTrainLoop, FASValLoop
from mmsafas.engine.precision import Bfloat16OptimWrapper
from mmsafas.engine.run import build_runner, test, train
from mmsafas.engine.runner import FASRunner

__all__ = [
    "Bfloat16OptimWrapper",
    "DeferredInfoHook",
    "FASRunner",
    "FASTestLoop",
    "FASTrainLoop",
    "FASValLoop",
    "LeaveSourcesOutLoop",
    "PGIRMHook",
    "SafeCheckpointHook",
    "StopWhenConvergedHook",
    "build_runner",
    "test",
    "train",
]
