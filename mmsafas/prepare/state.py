"""What previous runs of ``prepare`` stored in a domain, compared with the current sources.

Crops whose source is missing cannot be extracted again, so they are kept by default.
"""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from posixpath import basename

from mmsafas.errors import UserError
from mmsafas.formats import manifest
from mmsafas.formats.metadata import DomainMetadata
from mmsafas.media.images import list_images
from mmsafas.prepare.image_files import delete_unreferenced_images, list_image_files
from mmsafas.prepare.journal import JOURNAL_FILE, JournalEntry, read_journal
from mmsafas.prepare.tree import format_names


class DomainState:
    """A snapshot of the domain in ``directory``, which need not exist.

    Attributes:
        metadata: The content of ``domain.json``, or None if it is absent or corrupt.
        clips: The manifest, which is empty if it is absent or corrupt.
        row_indices: The index of each clip in ``clips``, by crop prefix.
        entries: The samples that have crops on disk, by source path.
    """

    def __init__(self, directory: Path) -> None:
        self.directory, self.clips = directory, manifest.Clips.from_rows([], "")
        self.metadata: DomainMetadata | None = None
        self.row_indices: dict[str, int] = {}
        self.entries: dict[str, JournalEntry] = {}
        self._read_error: UserError | None = None
        self._has_images = False
        if not (directory / manifest.DOMAIN_METADATA_FILE).exists():
            return
        try:
            self.metadata = manifest.read_domain_metadata(directory)
            if (directory / manifest.MANIFEST_FILE).exists():
                self.clips = manifest.read_manifest(directory)
        except UserError as error:
            self._read_error = error
        files = list_image_files(directory)
        self._has_images = bool(files)
        self.row_indices = {prefix: row for row, prefix in enumerate(self.clips.crops.tolist())}
        # The manifest substitutes for a lost journal. Failures are omitted, so they are retried.
        rows = zip(self.clips.key, self.clips.frames, self.clips.surroundings, strict=True)
        fallback = (JournalEntry(k, "", frames, context_boxes=boxes) for k, frames, boxes in rows)
        for entry in chain(read_journal(directory), fallback):
            if entry.path not in self.entries and (entry := _drop_lost_files(entry, files)).frames:
                self.entries[entry.path] = entry

    def check_compatibility(
        self,
        metadata: DomainMetadata,
        fingerprints: Mapping[str, str],
        missing: set[str],
        overwrite: bool,
    ) -> None:
        """Raise ``UserError`` if a run would mix two crop rules or sources, or lose clips.

        Args:
            metadata: The settings of the new run.
            fingerprints: The fingerprint of each current sample, by path.
            missing: The paths whose source is missing and whose crops must be kept.
            overwrite: Whether the run deletes the previous preparation first.
        """
        previous = self.metadata or metadata
        is_same_source = previous.source == metadata.source or any(  # or a moved copy of it
            e.fingerprint and fingerprints.get(path) == e.fingerprint
            for path, e in self.entries.items()
        )
        if overwrite:
            if missing and is_same_source:
                raise UserError(
                    f"--overwrite would delete the crops of {format_names(sorted(missing))}, whose "
                    "source is missing; restore the source, choose another --out, or add --prune"
                )
            return
        if self._read_error and (missing or self.metadata is None):
            raise self._read_error
        old, new = (
            {"layout": m.layout, "cropped": m.cropped, **m.crop_rule.to_dict()}
            for m in (previous, metadata)
        )
        changes = [f"{key} {value}" for key, value in old.items() if value != new[key]]
        changes += [] if is_same_source else [f"source {previous.source}"]
        if changes and self._has_images:
            raise UserError(
                f"{self.directory} was prepared with {', '.join(changes)}; "
                "choose another --out, or replace it with --overwrite"
            )

    def delete_files(self) -> None:
        """Delete the manifest, the journal and the generated images. The snapshot is unchanged."""
        for name in (manifest.MANIFEST_FILE, JOURNAL_FILE):
            (self.directory / name).unlink(missing_ok=True)
        if self.metadata and self.metadata.simulated:  # its generator uses other file names
            shutil.rmtree(self.directory / "crops", ignore_errors=True)
        delete_unreferenced_images(self.directory, [])

    def find_missing_sources(
        self, root: Path, fingerprints: Mapping[str, str], is_list: bool
    ) -> set[str]:
        """Return the prepared paths that still belong to the data set but have no source files.

        Args:
            root: The source directory.
            fingerprints: The fingerprint of each current sample; empty if its files are missing.
            is_list: Whether the samples come from a list, where a deleted row removes its clip.
        """
        missing = {path for path in self.entries if fingerprints.get(path) == ""}
        unlisted = () if is_list else self.entries.keys() - fingerprints.keys()
        return missing | {path for path in unlisted if not _has_media(root / path)}

    def find_moved_sources(
        self, missing: set[str], entries: Mapping[str, JournalEntry]
    ) -> dict[str, str]:
        """Map each ``missing`` path to the path in ``entries`` that has byte-identical crops.

        Two clips of the previous manifest never match, even if their crops are equal.
        """

        def hash_crops(path: str) -> bytes:
            prefix = self.directory / entries[path].crop_prefix
            crops = (Path(f"{prefix}{name}").read_bytes() for name in entries[path].frames.split())
            return hashlib.sha256(b"".join(crops)).digest()

        if not missing:
            return {}
        # After a kill between the manifest and the cleanup, only the journal has the old path.
        unlisted = {path for path, e in entries.items() if e.crop_prefix not in self.row_indices}
        candidates_by_digest = defaultdict(list)
        for path in (entries.keys() if missing & unlisted else unlisted) - missing:
            candidates_by_digest[hash_crops(path)].append(path)
        matches = sorted(  # matches with an unchanged file name come first
            (basename(path) != basename(candidate), path, candidate)
            for path in (missing if candidates_by_digest else ())
            for candidate in candidates_by_digest[hash_crops(path)]
            if path in unlisted or candidate in unlisted
        )
        moved, matched = dict[str, str](), set[str]()
        for _, path, candidate in matches:
            if path not in moved and candidate not in matched:
                moved[path] = candidate
                matched.add(candidate)
        return moved

    def find_removed_clips(
        self, entries: Mapping[str, JournalEntry], reasons: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the previous clips that have no row or no crops in ``entries``, with the reason.

        Args:
            entries: The results of the new run, by path.
            reasons: The removal reasons that are already known, by path.
        """
        prefixes = {entry.crop_prefix for entry in entries.values()}
        rows = (row for prefix, row in self.row_indices.items() if prefix not in prefixes)
        removed = {self.clips.key[row]: "no longer a sample" for row in rows}
        for path in self.entries:
            if (entry := entries.get(path)) is None or not entry.frames:
                default = entry.failure if entry else "no longer a sample"
                removed[manifest.escape_non_utf8(path)] = reasons.get(path, default)
        return dict(sorted(removed.items()))


def _has_media(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and bool(list_images(path)))


def _drop_lost_files(entry: JournalEntry, files: set[str]) -> JournalEntry:
    """Remove the images that are not in ``files``, and if there are any, the fingerprint too."""
    prefix = entry.crop_prefix
    frames, boxes = (
        " ".join(item for item in value.split() if prefix + item.partition(":")[0] in files)
        for value in (entry.frames, entry.context_boxes)
    )
    if (frames, boxes) == (entry.frames, entry.context_boxes):
        return entry
    return entry._replace(fingerprint="", frames=frames, context_boxes=boxes)
