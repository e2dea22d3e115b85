"""Converts user-provided names to file names and LaTeX labels."""

import hashlib
import re

_MAX_LENGTH = 60


def make_slug(name: str) -> str:
    """Return ``name`` if it is safe, and otherwise a safe form with a hash that keeps it unique."""
    slug = re.sub(r"[^\w+-]", "_", name, flags=re.ASCII)[:_MAX_LENGTH]
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:6]
    return name if slug == name else f"{slug}_{digest}"
