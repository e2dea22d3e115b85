"""The journal of a domain: one JSON line for each sample whose images are completely written."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mmsafas.formats.manifest import list_file_names
from mmsafas.formats.migration import migrate_journal_entry
from mmsafas.prepare.image_files import get_crop_prefix
from mmsafas.prepare.tree import Sample
from mmsafas.utils import atomic

JOURNAL_FILE = "journal.jsonl"


class JournalEntry(NamedTuple):
    """The result of extracting one sample. It is stored as a JSON array in this field order.

    Attributes:
        path: The sample's path in the source tree.
        fingerprint: The fingerprint of the source files. If empty, the sample is extracted again
            as soon as its source exists.
        frames: The manifest's ``frames`` value.
        failure: Why the extraction failed. If ``frames`` is set too, those are previous crops.
        remark: A note for the audit.
        context_boxes: The manifest's ``surroundings`` value.
        is_sanitized: Whether the stored images are known to have no metadata.
    """

    path: str
    fingerprint: str
    frames: str
    failure: str = ""
    remark: str = ""
    context_boxes: str = ""
    is_sanitized: bool = False

    @property
    def crop_prefix(self) -> str:
        return get_crop_prefix(self.path)

    def format_line(self) -> str:
        return json.dumps(self) + "\n"


def compute_source_fingerprint(root: Path, sample: Sample) -> str:
    """Hash the names, sizes and modification times of the files of ``sample``.

    Journals store the digest, so the hashed text is a stored format: any change to it would
    extract every existing domain again.

    Returns:
        16 hexadecimal digits, or an empty string if a file is missing.
    """
    names = (*sample.files, sample.box_file) if sample.box_file else sample.files
    try:
        statuses = [os.stat(f"{root}/{name}") for name in names]  # noqa: PTH116 - Path is slow
    except OSError, ValueError:
        return ""
    if any(stat.S_ISDIR(status.st_mode) for status in statuses):  # a clip without frames
        return ""
    quoted_names = ", ".join(f"{name!r}" for name in names) + "," * (len(names) == 1)
    versions = ", ".join(f"({status.st_size}, {status.st_mtime_ns})" for status in statuses)
    return hashlib.sha256(f"(({quoted_names}), [{versions}])".encode()).hexdigest()[:16]


def read_journal(directory: Path) -> list[JournalEntry]:
    """Return the latest entry of each sample, ignoring an incomplete last line."""
    path = directory / JOURNAL_FILE
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    entries = (JournalEntry(*migrate_journal_entry(json.loads(line))) for line in lines)
    return list({entry.path: entry for entry in entries}.values())


def write_journal(directory: Path, entries: Iterable[JournalEntry]) -> None:
    """Replace the journal atomically."""
    atomic.write_text(directory / JOURNAL_FILE, "".join(map(JournalEntry.format_line, entries)))


def record_entries(directory: Path, entries: Iterable[JournalEntry]) -> dict[str, JournalEntry]:
    """Append each successful entry to the journal as it arrives, and return all by path."""
    entries_by_path = {}
    with (directory / JOURNAL_FILE).open("a", encoding="utf-8", buffering=1) as journal:
        for entry in entries:
            if not entry.failure:
                journal.write(entry.format_line())
            entries_by_path[entry.path] = entry
    return entries_by_path


def list_entry_images(entries: Iterable[JournalEntry]) -> Iterable[str]:
    """Yield the image paths of ``entries``, relative to the domain directory."""
    for entry in entries:
        prefix = entry.crop_prefix
        yield from (prefix + name for name in list_file_names(entry.frames, entry.context_boxes))
