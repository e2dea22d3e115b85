"""The layout ``folder``: a user's tree whose directory names give the labels.

The images in a subdirectory may be separate samples or the frames of one recording. Names decide
this where possible, and the similarity of the images otherwise.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from posixpath import basename

import cv2
import numpy as np

from mmsafas.errors import UserError
from mmsafas.formats.csv_files import fold_text
from mmsafas.formats.labels import parse_label_word
from mmsafas.formats.splits import SPLITS, normalize_split_name
from mmsafas.media.images import MediaDecodeError, open_image, to_upright_rgb
from mmsafas.prepare.layouts import names
from mmsafas.prepare.layouts.catalog import layout
from mmsafas.prepare.layouts.names import Role, parse_directory_name
from mmsafas.prepare.tree import Sample, Tree, format_names, group_by_directory

#: The mean absolute difference of thumbnails, from 0 to 255. Adjacent video frames differ by less,
#: and separate images of a subject by more.
_MAX_FRAME_DIFFERENCE = 8


@dataclass
class _Directory:
    """A directory that contains media and has a label. ``roles`` has one role for each part."""

    path: str
    parts: list[str]
    roles: list[Role]
    is_live: bool
    label_index: int  # of the part that gives the label
    images: tuple[str, ...]
    videos: tuple[str, ...]
    split: str = ""
    is_clip: bool = False

    @property
    def leaf_index(self) -> int:
        """The index of the deepest part that is no filler, such as ``a`` in ``live/a/frames``."""
        indices = range(self.label_index, len(self.parts))
        return max(i for i in indices if i == self.label_index or self.roles[i] != Role.FILLER)

    def find_parts(self, role: Role) -> list[str]:
        return [part for index, part in enumerate(self.parts) if self.roles[index] == role]


@layout("live/NAME.mp4 and spoof/NAME.jpg (or real, fake, attack)", name="folder")
def read_directory_tree(tree: Tree) -> Iterator[Sample]:
    """Yield a sample for each labeled file, or for each directory of frames."""
    directories = _find_labeled_directories(tree)
    _mark_subjects(directories)
    _mark_clips(tree, directories)
    _resolve_unknown_roles(tree, directories)
    patterns = defaultdict(list)
    for directory in directories:
        content = "the stills are one clip" if directory.is_clip else "each file is a sample"
        patterns[f"{'/'.join(directory.roles)}: {content}"].append(directory.path)
        yield from _create_samples(directory)
    tree.summary += [f"{pattern}, in {format_names(paths)}" for pattern, paths in patterns.items()]


def _find_labeled_directories(tree: Tree) -> list[_Directory]:
    images, videos = group_by_directory(tree.images), group_by_directory(tree.videos)
    paths = {path: path.split("/") for path in sorted(images.keys() | videos.keys())}
    # Above live recordings, a name such as Replay-Attack is a data set's name and not a label.
    live_ancestors = {
        tuple(parts[:length])
        for parts in paths.values()
        for index, part in enumerate(parts)
        if parse_directory_name(part).is_live
        for length in range(1, index + 1)
    }
    directories = []
    for path, parts in paths.items():
        roles, labels, _ = zip(*map(parse_directory_name, parts), strict=True)
        explicit = [i for i, part in enumerate(parts) if parse_label_word(part) is not None]
        implied = [i for i, label in enumerate(labels) if label is not None]
        implied = [i for i in implied if tuple(parts[: i + 1]) not in live_ancestors]
        if len({labels[i] for i in explicit}) > 1:
            raise UserError(f"{tree.root / path} is named both live and spoof")
        for i in (explicit or implied)[:1]:
            media = images.get(path, ()), videos.get(path, ())
            directories.append(_Directory(path, parts, list(roles), labels[i], i, *media))
    levels = zip(*(d.parts[: d.label_index] for d in directories), strict=False)
    common_depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    for directory in directories:
        for i, (part, role) in enumerate(zip(directory.parts, directory.roles, strict=True)):
            directory.split = parse_directory_name(part).split or directory.split
            if i < common_depth and role != Role.SPLIT:
                directory.roles[i] = Role.FILLER
            elif i < directory.label_index and (split := normalize_split_name(part)) in SPLITS:
                directory.roles[i], directory.split = Role.SPLIT, split  # such as FASD_training
            elif role == Role.ATTACK and directory.is_live:  # live/phone names the camera
                directory.roles[i] = Role.CONDITION
    return directories


def _mark_subjects(directories: list[_Directory]) -> None:
    """Mark unknown names as subjects if they are above the label, or words under both labels."""
    labels = defaultdict(set)
    for directory in directories:
        for part in directory.find_parts(Role.UNKNOWN):
            labels[fold_text(part)].add(directory.is_live)
    for directory in directories:
        for i, part in enumerate(directory.parts):
            is_word = len(part) > 1 and not any(map(str.isdigit, part))
            is_subject = i < directory.label_index or (is_word and len(labels[fold_text(part)]) > 1)
            if directory.roles[i] == Role.UNKNOWN and is_subject:
                directory.roles[i] = Role.SUBJECT


def _mark_clips(tree: Tree, directories: list[_Directory]) -> None:
    """Set ``is_clip``, and warn about the directories whose names do not decide it."""
    ambiguous_paths: dict[bool, list[str]] = {True: [], False: []}
    live_depths = {d.leaf_index - d.label_index for d in directories if d.is_live and d.images}
    for directory in directories:
        leaf = directory.leaf_index
        if (is_clip := _is_clip_by_name(directory, tree.subfolders)) is None:
            is_similar = _has_similar_frames([tree.root / path for path in directory.images])
            is_subject = directory.roles[leaf] == Role.SUBJECT
            # If live has no subdirectories, spoof/wax is more likely an attack type than a clip.
            is_attack_type = live_depths == {0} and directory.parts[leaf].isalpha()
            is_clip = is_similar and not is_subject and not is_attack_type
            if is_similar or not is_subject:
                ambiguous_paths[is_clip].append(directory.path)
        directory.is_clip = is_clip
        if is_clip and directory.roles[leaf] == Role.UNKNOWN:
            directory.roles[leaf] = Role.RECORDING
    tree.warnings += [
        f"the numbered stills in {format_names(paths)} could be photos or frames, and were read as "
        f"{'the frames of one recording' if is_clip else 'separate photos'}; "
        "to settle it, pass --subfolders recordings, people or attack-types"
        for is_clip, paths in ambiguous_paths.items()
        if paths
    ]


def _is_clip_by_name(directory: _Directory, subfolders: str | None) -> bool | None:
    """Return whether the images are the frames of one recording, or None if names do not tell."""
    role, name = directory.roles[directory.leaf_index], directory.parts[directory.leaf_index]
    if not directory.images or role in (Role.LABEL, Role.SPLIT):
        return False
    if subfolders == "recordings":
        return True
    file_names = list(map(basename, directory.images))
    recordings = set(map(names.parse_recording_name, file_names))
    if (role == Role.ATTACK and names.is_collection_name(name)) or len(recordings - {None}) > 1:
        return False
    if role == Role.RECORDING:
        return True
    if subfolders or directory.videos or len(file_names) == 1:
        return False
    if None not in recordings:
        return True
    return None if names.is_numbered_series(file_names) else False


def _has_similar_frames(paths: Sequence[Path]) -> bool:
    """Return whether the first or the middle pair of adjacent images is nearly identical."""
    differences = []
    for index in {0, (len(paths) - 1) // 2}:
        with suppress(MediaDecodeError):
            differences.append(cv2.absdiff(*map(_read_thumbnail, paths[index : index + 2])).mean())
    return bool(min(differences, default=0) < _MAX_FRAME_DIFFERENCE)


def _read_thumbnail(path: Path) -> np.ndarray:
    with open_image(path) as image:
        image.draft("RGB", (96, 96))
        return cv2.resize(to_upright_rgb(image), (24, 24), interpolation=cv2.INTER_AREA)


def _resolve_unknown_roles(tree: Tree, directories: list[_Directory]) -> None:
    """Mark the other names: by default as subjects under live, and attack types under spoof."""
    # A sibling of a subject is a subject too, such as spoof/bob beside spoof/alice.
    subject_parents = {
        tuple(d.parts[: d.roles.index(Role.SUBJECT)])
        for d in directories
        if Role.SUBJECT in d.roles
    }
    has_subjects = any(d.is_live and {Role.SUBJECT, Role.UNKNOWN} & {*d.roles} for d in directories)
    ambiguous_paths = set()
    for directory in directories:
        for i, part in enumerate(directory.parts):
            if directory.roles[i] != Role.UNKNOWN:
                continue
            can_be_attack_type = not directory.is_live and Role.ATTACK not in directory.roles
            if Role.SUBJECT in directory.roles or tree.subfolders == "attack-types":
                is_subject = False
            elif directory.is_live or tree.subfolders == "people" or part.isdigit():
                is_subject = True
            else:
                is_subject = tuple(directory.parts[:i]) in subject_parents
                is_subject |= has_subjects and (part[-1].isdigit() or not can_be_attack_type)
                if has_subjects and not is_subject:
                    ambiguous_paths.add("/".join(directory.parts[: i + 1]))
            if is_subject or can_be_attack_type:
                directory.roles[i] = Role.SUBJECT if is_subject else Role.ATTACK
    if (paths := format_names(sorted(ambiguous_paths))) and not tree.subfolders:
        tree.warnings.append(
            f"{paths} could be named for people or for attack types, and were read as "
            "attack types; to settle it, pass --subfolders people or attack-types"
        )


def _create_samples(directory: _Directory) -> Iterator[Sample]:
    subjects, attacks = directory.find_parts(Role.SUBJECT), directory.find_parts(Role.ATTACK)
    subject, attack_type = subjects[-1] if subjects else "", attacks[0] if attacks else ""
    labels = (directory.is_live, directory.split, subject, attack_type.casefold())
    if directory.is_clip:
        yield Sample(directory.path, *labels, directory.images, columns={"folder": directory.path})
    for path in directory.videos + (() if directory.is_clip else directory.images):
        columns = {"folder": directory.path}
        if (recording := names.parse_recording_name(basename(path))) is not None:
            columns["recording"] = f"{directory.path}/{recording}".rstrip("/")
        yield Sample(path, *labels, columns=columns)
