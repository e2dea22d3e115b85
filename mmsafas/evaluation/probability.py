"""The conversion of hyperplane logits to a probability, shared by every backend."""

import numpy as np

_COMPRESSION_START = 20.0


def compute_live_probability(logits: np.ndarray) -> np.ndarray:
    """Return the float64 mean sigmoid of ``(samples, hyperplanes)`` logits, NaN if not finite.

    A sigmoid rounds to 1 from 17 in float32 and from 37 in float64, which would tie confident
    samples. Logits beyond ±20 are therefore compressed. That preserves their order, and
    changes no probability by more than 2.1e-9.
    """
    logits = np.where(np.isfinite(logits), logits, np.nan).astype(np.float64)
    clipped = np.clip(logits, -_COMPRESSION_START, _COMPRESSION_START)
    compressed = clipped + np.sign(logits) * np.log1p(np.abs(logits - clipped))
    return (1 / (1 + np.exp(-compressed))).mean(axis=-1)
