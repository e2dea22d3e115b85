"""Trains configs over protocols, seeds and a grid, and reads the results."""

from mmsafas.sweep.benchmark import JobsFailedError, run_benchmark

__all__ = ["JobsFailedError", "run_benchmark"]
