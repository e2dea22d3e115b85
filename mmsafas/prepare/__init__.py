"""Conversion of raw data sets into the domains of a data root."""
