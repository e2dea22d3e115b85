"""The registered model parts: views -> features -> hyperplanes -> scores, and the losses."""

from mmsafas.models import losses  # noqa: F401 - registers them
from mmsafas.models.backbone import TimmEncoder
from mmsafas.models.branches import Branches
from mmsafas.models.classifier import FASClassifier
from mmsafas.models.head import MultiHyperplaneHead
from mmsafas.models.minifasnet import MiniFASNetEncoder
from mmsafas.models.neck import SupConNeck
from mmsafas.models.preprocessor import ViewPreprocessor
from mmsafas.nn import S3Pool
from mmsafas.registry import MODELS

__all__ = [
    "Branches",
    "FASClassifier",
    "MiniFASNetEncoder",
    "MultiHyperplaneHead",
    "SupConNeck",
    "TimmEncoder",
    "ViewPreprocessor",
]

MODELS.register_module(module=S3Pool)
