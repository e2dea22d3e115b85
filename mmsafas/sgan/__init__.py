"""SGAN, a generator of attack samples. Its configs list this package in ``custom_imports``."""

from mmsafas.sgan.data import AttackCrops, GaussianGrid
from mmsafas.sgan.model import SGAN
from mmsafas.sgan.outputs import ModeCoverageHook, WriteAttacksHook

__all__ = ["SGAN", "AttackCrops", "GaussianGrid", "ModeCoverageHook", "WriteAttacksHook"]
