"""The input and output types of a layout."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from mmsafas.faces.clip import detect_media_type
from mmsafas.formats.manifest import DOMAIN_METADATA_FILE, Clip
from mmsafas.media.images import (
    IMAGE_SUFFIXES,
    MEDIA_SUFFIXES,
    VIDEO_SUFFIXES,
    get_suffix,
    is_hidden,
    sort_naturally,
)

#: Live recordings for face recognition. They are listed, but belong to no anti-spoofing protocol.
ENROLLMENT_SPLIT = "enroll"

_ANIMATED_SUFFIXES = (".gif", ".apng")


class Sample(NamedTuple):
    """One video, image or directory of frames. An unknown text value is an empty string.

    Attributes:
        path: The path relative to the tree's root, with forward slashes. It is the clip's key.
        is_live: The label.
        split: ``train``, ``dev``, ``test`` or a custom name.
        subject: The subject's name or number.
        attack_type: The attack type, which is ignored for a live sample.
        frames: For a clip of images, their paths in order.
        origin: The data set that the sample belongs to, if a tree can contain several.
        columns: Extra manifest columns by name, such as the camera.
        box_file: The path of a CelebA-Spoof ``_BB.txt`` file that marks the labeled face.
    """

    path: str
    is_live: bool
    split: str = ""
    subject: str = ""
    attack_type: str = ""
    frames: tuple[str, ...] = ()
    origin: str = ""
    columns: Mapping[str, str] = {}
    box_file: str = ""

    @property
    def files(self) -> tuple[str, ...]:
        """The paths of the sample's media files."""
        return self.frames or (self.path,)

    def to_clip(self, crop_prefix: str = "", failure: str = "") -> Clip:
        """Return the sample as a manifest row without images."""
        labels = (self.is_live, self.split, self.subject, "" if self.is_live else self.attack_type)
        return Clip(self.path, *labels, crop_prefix, failure=failure, columns=self.columns)


@dataclass
class Tree:
    """The files below a directory, as relative paths with forward slashes.

    A layout reads ``files``, ``images`` or ``videos``, and may add to ``summary``, ``warnings``
    and ``skipped_files``.

    Attributes:
        root: The absolute path of the directory.
        list_file: The source, if it is a file. ``root`` is then its directory.
        live_label: The value of ``--live-label``.
        subfolders: The value of ``--subfolders``.
        sidecar_suffixes: Suffixes of files that are known not to be media, and are never opened.
        only: The name of the only entry of ``root`` to read, or None for all.
        prepared_paths: The samples that the domain already has. A list may name them although
            their files are missing.
        summary: How the layout interpreted the tree, with one line for each directory pattern.
        warnings: Conditions that the user should check, such as a resolved ambiguity.
        skipped_files: Each path that may be or contain media and gave no sample, with the reason.
        expected_skips: The keys of ``skipped_files`` that cause no warning.
        directory_aliases: For each repeated path of a linked directory, its first path.
    """

    root: Path
    list_file: Path | None = None
    live_label: int | None = None
    subfolders: str | None = None
    sidecar_suffixes: tuple[str, ...] = ()
    only: str | None = None
    prepared_paths: Sequence[str] = ()
    summary: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped_files: dict[str, str] = field(default_factory=dict)
    expected_skips: set[str] = field(default_factory=set)
    directory_aliases: dict[str, str] = field(default_factory=dict)

    @cached_property
    def files(self) -> list[str]:
        """All files that are not hidden. Links are followed unless they lead to an ancestor."""
        files: list[str] = []
        first_paths: dict[tuple[int, int], str] = {}

        def walk_directory(directory: str, ancestors: set[tuple[int, int]]) -> None:
            inode = _get_inode(f"{self.root}/{directory}")
            if inode in ancestors:
                self.skipped_files[directory] = "a link to a folder above it"
                return
            entries = sorted(os.scandir(f"{self.root}/{directory}"), key=attrgetter("name"))
            if self.only and not directory:
                entries = [entry for entry in entries if Path(entry.name) == Path(self.only)]
            if directory and {DOMAIN_METADATA_FILE, "crops"} <= {entry.name for entry in entries}:
                self.skipped_files[directory] = "a prepared domain"
                self.expected_skips.add(directory)
                return
            if (first_path := first_paths.setdefault(inode, directory)) != directory:
                self.directory_aliases[directory] = first_path
            for entry in entries:
                path = f"{directory}/{entry.name}" if directory else entry.name
                is_broken_link = entry.is_symlink() and not Path(entry).exists()
                is_directory = not is_broken_link and entry.is_dir()
                if is_hidden(entry.name) or entry.name == "lost+found":
                    if is_directory or (
                        not entry.name.startswith("._") and self.get_media_type(path)
                    ):
                        self.skipped_files[path] = "hidden"
                        self.expected_skips.add(path)
                elif is_directory:
                    walk_directory(path, ancestors | {inode})
                elif is_broken_link and get_suffix(path) not in MEDIA_SUFFIXES:
                    self.skipped_files[path] = "a link that leads nowhere"
                else:
                    files.append(path)

        walk_directory("", set(map(_get_inode, self.root.parents)))
        return files

    @cached_property
    def media(self) -> dict[str, str]:
        """The media type of each video and image, by path."""
        return {
            path: media_type for path in self.files if (media_type := self.get_media_type(path))
        }

    @property
    def videos(self) -> list[str]:
        """The paths of the videos and animated images."""
        return [path for path, media_type in self.media.items() if media_type == "video"]

    @property
    def images(self) -> list[str]:
        """The paths of the images."""
        return [path for path, media_type in self.media.items() if media_type != "video"]

    def get_media_type(self, path: str) -> str | None:
        """Return the media type of ``path``, or None. Only an ambiguous suffix opens the file."""
        suffix = get_suffix(path)
        if suffix in VIDEO_SUFFIXES:
            return "video"
        if suffix in IMAGE_SUFFIXES:
            return (suffix in _ANIMATED_SUFFIXES and detect_media_type(self.root / path)) or "photo"
        return None if suffix in self.sidecar_suffixes else detect_media_type(self.root / path)

    def prepend_root_name(self, path: str) -> str:
        """Return ``/ROOT_NAME/path``, so that patterns match if ``root`` is inside a data set."""
        return f"/{self.root.name}/{path}"


def _get_inode(directory: str | Path) -> tuple[int, int]:
    status = os.stat(directory)  # noqa: PTH116 - Path is slow on large trees
    return status.st_dev, status.st_ino


def group_by_directory(paths: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the ``paths`` of each directory, in natural order."""
    groups = defaultdict(list)
    for path in paths:
        groups[path.rpartition("/")[0]].append(path)
    return {directory: tuple(sort_naturally(files)) for directory, files in groups.items()}


def format_names(names: Sequence[str], limit: int = 3) -> str:
    """Join the first ``limit`` of ``names``, followed by the count of the others."""
    remainder = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + remainder
