"""Atomic writes: a file is complete or absent, even if the process dies or the disk is full."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


@contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def create_directory(path: Path) -> Iterator[Path]:
    """Yield an empty staging directory that is renamed to ``path`` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".partial-") as temporary_path:
        # A subdirectory has the default permissions, unlike the temporary directory itself.
        (staging_directory := Path(temporary_path, "staging")).mkdir()
        yield staging_directory
        with suppress(FileNotFoundError):
            path.rmdir()  # Windows does not replace a directory, even an empty one
        staging_directory.replace(path)


def write_text(path: Path, text: str) -> None:
    """Write ``text`` atomically as UTF-8, without translating line endings."""
    with replace_file(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    """Write ``content`` atomically as indented JSON. NaN raises ``ValueError``."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")
