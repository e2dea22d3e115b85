"""Facial landmark detection with occlusion estimates."""

from mmsafas.landmarks.cascade import Cascade

__all__ = ["Cascade"]
