"""Stored formats: metadata, manifests, checkpoints, score files and work directories."""
