"""Pretrained models by name, and converters for other projects' weights."""
