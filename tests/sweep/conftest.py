from tests.plugins import plugin
from tests.report.conftest import without_plots

__all__ = ["plugin", "without_plots"]
