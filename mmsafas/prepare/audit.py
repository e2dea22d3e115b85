"""The report and the contact sheet with which a user checks a prepared domain."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mmsafas.formats.csv_files import fold_text
from mmsafas.formats.labels import CLASSES
from mmsafas.formats.manifest import Clip, escape_non_utf8
from mmsafas.media.encoding import encode_jpeg
from mmsafas.media.images import MediaDecodeError, read_image
from mmsafas.prepare.tree import format_names
from mmsafas.utils import atomic

REPORT_FILE, CONTACT_SHEET_FILE = "audit.txt", "contact_sheet.jpg"
_MAX_LISTED_ITEMS = 20
_TILE_SIZE, _TITLE_HEIGHT, _COLUMN_COUNT, _MAX_ROWS = 112, 22, 12, 30


@dataclass
class Audit:
    """The result of preparing a domain. Each dictionary maps a source path to a description.

    Attributes:
        directory: The domain's directory.
        clips: The rows of the manifest.
        warnings: Conditions that the user should check.
        layout_summary: How the layout interpreted the source directories.
        removed: Previous clips whose crops were deleted.
        kept: Previous clips whose crops could not be checked against their source.
        skipped_files: Paths that gave no sample.
        remarks: Notes from the extraction, such as skipped frames.
    """

    directory: Path
    clips: list[Clip]
    warnings: list[str]
    layout_summary: list[str]
    removed: dict[str, str]
    kept: dict[str, str]
    skipped_files: dict[str, str]
    remarks: dict[str, str]

    @property
    def crop_count(self) -> int:
        return sum(len(clip.frames.split()) for clip in self.clips)

    @property
    def failures(self) -> dict[str, str]:
        return {clip.key: clip.failure for clip in self.clips if clip.failure}

    def format_report(self, limit: int | None = _MAX_LISTED_ITEMS) -> str:
        """Return the report, with at most ``limit`` items in each section."""
        totals = f"{len(self.clips)} clips, {self.crop_count} crops, {len(self.failures)} failed"
        counts = Counter((c.split, CLASSES[c.is_live], c.attack_type) for c in self.clips)
        rows = [(("split", "label", "attack type"), "clips"), *sorted(counts.items())]
        lines = [f"{self.directory}: {totals}", ""]
        for (split, label, attack_type), count in rows:
            lines.append(f"  {split or '-':<8}{label:<8}{attack_type or '-':<26}{count:>7}")
        notes = {
            "Failed": self.failures,
            "Removed": self.removed,
            "Kept as they were": self.kept,
            "Passed over": self.skipped_files,
            "Remarks": self.remarks,
        }
        sections = {title: list(map(": ".join, notes[title].items())) for title in notes}
        for title, items in ({"Read as": self.layout_summary} | sections).items():
            if items:
                lines += ["", f"{title}:", *(f"  {item}" for item in items[:limit])]
            if limit and len(items) > limit:
                lines.append(f"  and {len(items) - limit} more, in {REPORT_FILE}")
        lines += ["", f"Look at {self.directory / CONTACT_SHEET_FILE}"]
        return escape_non_utf8("\n".join(lines))

    def write_files(self) -> None:
        """Write the complete report and the contact sheet into the domain's directory."""
        lines = [self.format_report(limit=None), *(f"warning: {w}" for w in self.warnings), ""]
        atomic.write_text(self.directory / REPORT_FILE, escape_non_utf8("\n".join(lines)))
        sheet = _draw_contact_sheet(self.directory, self.clips)
        (self.directory / CONTACT_SHEET_FILE).write_bytes(encode_jpeg(sheet))


def list_warnings(
    clips: list[Clip], published_counts: Mapping[str, tuple[int, int]], kept: dict[str, str]
) -> list[str]:
    """Check for wrong sample counts, subjects in several splits, one class, and kept crops.

    Args:
        clips: The rows of the manifest.
        published_counts: The expected (live, spoof) counts of each split, or of ``all``.
        kept: As in ``Audit``.
    """
    warnings = []
    for split, counts in published_counts.items():
        labels = Counter(CLASSES[clip.is_live] for clip in clips if split in (clip.split, "all"))
        for label, expected in zip(("live", "spoof"), counts, strict=True):
            if (actual := labels[label]) != expected:
                warnings.append(f"{split}, {label}: expected {expected} samples, found {actual}")
    splits, spellings = defaultdict(set), dict[str, str]()
    for clip in clips:
        if clip.subject and clip.split:
            splits[spellings.setdefault(fold_text(clip.subject), clip.subject)].add(clip.split)
    if shared := [f"{name} ({', '.join(sorted(s))})" for name, s in splits.items() if len(s) > 1]:
        subjects = format_names(shared, _MAX_LISTED_ITEMS)
        warnings.append(f"subjects in more than one split: {subjects}")
    if len({clip.is_live for clip in clips if clip.frames}) < 2:
        warnings.append("the crops are all of one class; training and testing need both")
    if kept:
        warnings.append(
            f"kept the previous crops of {format_names(list(kept))} ({next(iter(kept.values()))}); "
            "--prune deletes those whose source is missing"
        )
    return warnings


def _draw_contact_sheet(directory: Path, clips: list[Clip]) -> np.ndarray:
    """Draw one row for each label and attack type, to reveal wrong labels, boxes and rotations."""
    groups = defaultdict(list)
    for clip in clips:
        if clip.frames:
            groups[escape_non_utf8(f"{CLASSES[clip.is_live]} {clip.attack_type}")].append(clip)
    shape = (min(len(groups), _MAX_ROWS), _TITLE_HEIGHT + _TILE_SIZE, _COLUMN_COUNT * _TILE_SIZE, 3)
    rows = np.full(shape, 255, np.uint8)
    for row, (name, group) in zip(rows, sorted(groups.items()), strict=False):
        cv2.putText(row, f"{name} ({len(group)})", (4, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 0)
        indices = np.unique(np.linspace(0, len(group) - 1, _COLUMN_COUNT, dtype=int))
        for column, clip in enumerate(group[index] for index in indices):
            frames, left, width = clip.frames.split(), column * _TILE_SIZE, _TILE_SIZE - 2
            with suppress(MediaDecodeError):
                crop = read_image(directory / (clip.crops + frames[len(frames) // 2]))
                tile = cv2.resize(crop, (width, _TILE_SIZE), interpolation=cv2.INTER_AREA)
                row[_TITLE_HEIGHT:, left : left + width] = tile
    return np.vstack(list(rows))
