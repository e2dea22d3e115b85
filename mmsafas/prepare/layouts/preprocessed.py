"""Layouts of the crops that SA-FAS, SSDG and FLIP scripts write. Their pickles are never read."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from mmsafas.errors import UserError
from mmsafas.formats.splits import parse_split
from mmsafas.media.images import sort_naturally
from mmsafas.prepare.layouts import ocim
from mmsafas.prepare.layouts.catalog import layout
from mmsafas.prepare.tree import Sample, Tree, group_by_directory

_OCIM = ("oulu", "casia", "replay", "msu")  # as these trees name them
_SAFAS = re.compile(r"([a-z0-9]+)_(train|dev|test)_(live|spoof)_(.+)")
_SSDG_MSU = re.compile(r"/(real|attack|fake)/(\d\d)[^/]*$")
_SSDG_LABELS = re.compile(r"(^|/)(all|real|fake|train|test|valid)_label\.json$")
_FLIP = re.compile(r"/([^/]+)/(?:(train|test)/)?(real|fake)/([^/]+?)(_frame\d+)?\.\w+$")


def _parse_ocim_name(path: str, name: str) -> Sample | None:
    """Return the sample with its subject, split and attack type if ``name`` is an OCIM video's."""
    return next(filter(None, (parse(path, name) for parse in ocim.NAME_PARSERS)), None)


@layout("preposess/oulu_train_live_1_1_01_1/crop_0000.jpg", cropped=True, name="safas")
def _read_safas(tree: Tree) -> Iterator[Sample]:
    crops = [path for path in tree.images if path.rpartition("/")[2].startswith("crop_")]
    # The SA-FAS script leaves a directory without crops if it finds no face. That is a failure.
    empty_clips = {
        directory.relative_to(tree.root).as_posix(): ()
        for pattern in ("*/", "preposess/*/", "*/preposess/*/")
        for directory in tree.root.glob(pattern)
    }
    for directory, frames in (empty_clips | group_by_directory(crops)).items():
        name = directory.rpartition("/")[2].lower()
        if not (match := _SAFAS.fullmatch(name)):
            continue
        origin, split, label, rest = match.groups()
        sample = _parse_ocim_name(directory, f"/{name}") if origin in _OCIM else None
        subject = rest if origin == "celeba" else ""
        sample = sample or Sample(directory, False, subject=subject, origin=origin)
        yield sample._replace(is_live=label == "live", split=split, frames=frames)


@layout("oulu_256/Train_files/1_1_01_1/6.png", cropped=True, name="ssdg")
def _read_ssdg(tree: Tree) -> Iterator[Sample]:
    """Yield each directory as a clip. Trees vary, so label files override directory names."""
    clips = group_by_directory(tree.images)
    labels = _read_ssdg_labels(tree, list(clips))
    for directory, frames in clips.items():
        name = tree.prepend_root_name(directory).lower()
        sample = _parse_ocim_name(directory, name)
        if not sample and (match := _SSDG_MSU.search(name)):
            sample = ocim.create_msu_sample(directory, match[1] == "real", int(match[2]), "")
        if not sample and directory in labels:
            origin = re.search(r"/([a-z]+)_256/", name)
            split = ocim.find_split(f"/{directory.lower()}")
            sample = Sample(directory, False, split, origin=origin[1] if origin else "")
        if sample:
            yield sample._replace(is_live=labels.get(directory, sample.is_live), frames=frames)


def _read_ssdg_labels(tree: Tree, directories: list[str]) -> dict[str, bool]:
    """Return ``is_live`` by directory, matching each stored absolute path by its longest suffix."""
    suffixes = defaultdict(list)
    for directory in directories:
        parts = tree.prepend_root_name(directory).split("/")
        for start in range(1, len(parts) - 1):
            suffixes[tuple(parts[start:])].append(directory)
    labels = {}
    for path in filter(_SSDG_LABELS.search, tree.files):
        try:
            stored_labels = {
                tuple(re.split(r"[/\\]+", entry["photo_path"])[:-1]): entry["photo_label"] == 1
                for entry in json.loads((tree.root / path).read_bytes())
            }
        except ValueError, LookupError, TypeError:
            raise UserError(f"{tree.root / path} is not an SSDG label file") from None
        for stored, is_live in stored_labels.items():
            candidates = (suffixes.get(stored[start:]) for start in range(len(stored)))
            if len(matches := next(filter(None, candidates), [])) == 1:
                labels[matches[0]] = is_live
    return labels


@layout("frame/casia/train/real/1_1_frame0.png", cropped=True, name="flip")
def _read_flip(tree: Tree) -> Iterator[Sample]:
    """Yield the clips with their directory's split. FLIP's list names give roles, not splits."""
    clips = defaultdict(list)
    for path in tree.images:
        if match := _FLIP.search(tree.prepend_root_name(path)):
            key = path[: path.rindex(match[5])] if match[5] else path
            clips[key, *(part.lower() for part in match.groups("")[:4])].append(path)
    for (key, origin, split, label, video), frames in clips.items():
        subject = video.partition("_")[0] if origin == "celeb" else ""
        sample = _parse_ocim_name(key, f"/{split}/{video}") if origin in _OCIM else None
        sample = sample or Sample(key, False, subject=subject, origin=origin)
        ordered = tuple(sort_naturally(frames))
        yield sample._replace(is_live=label == "real", split=parse_split(split), frames=ordered)
