"""Identifies what a run computes: its settings, code, library versions and weight files."""
