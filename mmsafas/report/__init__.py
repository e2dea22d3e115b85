"""Writes tables, plots and a page from the files of finished runs."""

from mmsafas.report.writer import Report, write_report

__all__ = ["Report", "write_report"]
