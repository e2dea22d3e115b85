"""Directory layouts of data sets. A layout is a function from a ``Tree`` to its samples."""

from mmsafas.prepare.layouts import directory, listing, ocim, preprocessed, public  # noqa: F401
from mmsafas.prepare.layouts.catalog import LAYOUTS, index_samples, layout

__all__ = ["LAYOUTS", "index_samples", "layout"]
