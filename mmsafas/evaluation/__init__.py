"""Metrics, intervals and threshold selection. Only ``pad_metric`` imports MMEngine."""
