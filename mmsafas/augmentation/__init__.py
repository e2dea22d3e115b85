"""Simulated camera conditions and attacks."""
