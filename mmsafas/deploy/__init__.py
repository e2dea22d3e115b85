"""Workflows on a trained model. Importing this package loads neither torch nor an mm package."""

from mmsafas.inference.inferencer import FASInferencer
from mmsafas.inference.inputs import Base64
from mmsafas.inference.streaming import LiveJudge

__all__ = ["Base64", "FASInferencer", "LiveJudge"]
