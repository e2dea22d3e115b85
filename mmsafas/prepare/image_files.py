"""Naming, writing and deleting the image files of a domain."""

import hashlib
import os
import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from mmsafas.media.images import IMAGE_SUFFIXES

_SUFFIXES = "|".join(map(re.escape, [*IMAGE_SUFFIXES, ".img"]))
_GENERATED_PATH = re.compile(
    rf"crops/[0-9a-f]{{2}}/\w*-[0-9a-f]{{14}}_\d{{6,}}(\.\d+)?(\.wide)?({_SUFFIXES})"
)


def get_crop_prefix(path: str) -> str:
    """Return the image prefix of the sample ``path``. It is inside the domain for any ``path``."""
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()
    hint = re.sub(r"[^A-Za-z0-9]+", "_", path.rpartition("/")[2].rsplit(".", 1)[0])[-40:]
    return f"crops/{digest[:2]}/{hint}-{digest[2:16]}_"


def write_image_file(prefix: Path, frame_number: int, suffix: str, data: bytes) -> str:
    """Write the image of ``frame_number``, and return the name that follows ``prefix``.

    An existing file is never modified, because the current manifest may reference it.
    Different content gets a revision number, as in ``000005.1.jpg``.
    """
    revisions = count(1)
    name = f"{frame_number:06d}{suffix}"
    while (path := Path(f"{prefix}{name}")).exists():
        if path.read_bytes() == data:
            return name
        name = f"{frame_number:06d}.{next(revisions)}{suffix}"
    path.write_bytes(data)
    return name


def list_image_files(domain_directory: Path) -> set[str]:
    """Return every file below ``crops``, relative to ``domain_directory``."""
    start = len(str(domain_directory)) + 1
    return {
        f"{relative}/{name}"
        for directory, _, names in os.walk(domain_directory / "crops")
        for relative in [directory[start:].replace(os.sep, "/")]
        for name in names
    }


def delete_unreferenced_images(domain_directory: Path, referenced: Iterable[str]) -> None:
    """Delete the generated images that are not ``referenced``. Other file names are the user's."""
    unreferenced = list_image_files(domain_directory).difference(referenced)
    for path in filter(_GENERATED_PATH.fullmatch, unreferenced):
        (domain_directory / path).unlink()
