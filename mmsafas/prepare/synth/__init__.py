"""A simulated four-camera corpus for tests. It is never evidence of real accuracy."""

from mmsafas.prepare.synth.corpus import synthesize_corpus

__all__ = ["synthesize_corpus"]
