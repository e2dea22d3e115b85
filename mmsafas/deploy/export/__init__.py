"""Export of a checkpoint as a verified ONNX bundle."""

from mmsafas.deploy.export.exporter import export

__all__ = ["export"]
