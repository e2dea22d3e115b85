"""Parsing of directory and file names into roles, labels and splits."""

import re
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from mmsafas.formats.csv_files import normalize_name
from mmsafas.formats.labels import parse_label_word
from mmsafas.formats.splits import parse_split, split_words


class Role(StrEnum):
    """What a directory name represents. The audit shows the values as path patterns."""

    LABEL = "LABEL"  # live, Real videos, 1_spoof
    SPLIT = "SPLIT"
    FILLER = "*"  # images, data
    ATTACK = "ATTACK_TYPE"
    SUBJECT = "SUBJECT"  # person3, id_07
    RECORDING = "RECORDING"  # clip3, take_2
    CONDITION = "CONDITION"  # indoor, camera2, 2024-05-01
    UNKNOWN = "GROUP"  # alice, 0042: resolved from the rest of the tree


class DirectoryName(NamedTuple):
    """The information in a directory name."""

    role: Role
    is_live: bool | None = None  # a label that the name implies, as ``print`` does
    split: str = ""


def _add_plurals(text: str) -> frozenset[str]:
    return frozenset(form for word in text.split() for form in (word, f"{word}s"))


_FILLERS = {"photos", "videos", "clips", "recordings", "people", "persons", "subjects", "users"} | (
    _add_plurals(
        "image img pic picture face frame crop cropped data dataset set sample file selfie"
    )
    | _add_plurals("raw all rgb color colour jpg png and or")
)
#: These words always denote an attack, so they need no ``spoof`` directory above them.
_ATTACKS = _add_plurals(
    "print printed printout replay replayed cutout mask mannequin deepfake poster silicone latex"
)
#: These name an attack type where the label is known to be spoof.
_INSTRUMENTS = _add_plurals(
    "photo video paper screen display monitor phone mobile smartphone tablet pad ipad iphone "
    "laptop pc tv cut out warped makeup partial resin"
)
_SUBJECTS = _add_plurals("person subject subj sub user client participant identity id")
_INITIALS = {"p", "s", "u"}  # as in p01
_RECORDINGS = _add_plurals(
    "clip recording rec video vid take seq sequence movie capture mp mov avi"
)
_CONDITIONS = _add_plurals(
    "camera cam webcam device session fold day batch part site indoor outdoor light lighting dark "
    "dim bright night glasses adverse controlled front side android ios quality misc other unknown"
)
_EXTRA_LABELS = {"authentic": True, "original": True} | dict.fromkeys(
    ("spoofed", "spoofing", "imposter", "impostor", "notlive", "nonlive", "notreal"), False
)
_DIMENSIONS = re.compile(r"(?<![^\W_])[23][dD]")  # of 2D and 3D masks
_DATE = re.compile(r"20\d\d[-_.]?[01]\d[-_.]?[0-3]\d")


def _parse_label(word: str) -> bool | None:
    return _EXTRA_LABELS.get(normalize_name(word), parse_label_word(word))


@lru_cache(maxsize=4096)
def parse_directory_name(name: str) -> DirectoryName:
    """Return the role, and any label and split, that ``name`` has without its context."""
    if (is_live := _parse_label(name)) is not None:
        return DirectoryName(Role.LABEL, is_live)
    if split := parse_split(name):
        return DirectoryName(Role.SPLIT, split=split)
    words = [word for word in split_words(_DIMENSIONS.sub("", name)) if not word.isdigit()]
    labels = {label for word in words if (label := _parse_label(word)) is not None}
    splits = set(map(parse_split, words)) - {""}
    rest = {
        w for w in words if _parse_label(w) is None and not parse_split(w) and w not in _FILLERS
    }
    is_numbered = name[-1:].isdigit()

    if rest & _ATTACKS and rest <= _ATTACKS | _INSTRUMENTS and not labels:
        labels = {False}
    is_label = len(labels) == 1 and rest <= _ATTACKS | _INSTRUMENTS
    is_live = labels.pop() if is_label else None
    split = splits.pop() if len(splits) == 1 and (is_label or not (rest or is_numbered)) else ""

    if _DATE.fullmatch(name):
        role = Role.CONDITION
    elif is_live and not is_numbered:
        role = Role.LABEL
    elif _DIMENSIONS.fullmatch(name):
        role = Role.ATTACK
    elif rest & _RECORDINGS and (is_numbered or not rest & (_ATTACKS | _INSTRUMENTS)):
        role = Role.RECORDING
    elif rest & _ATTACKS or (rest & _INSTRUMENTS and rest <= _INSTRUMENTS | _RECORDINGS):
        role = Role.ATTACK
    elif is_label and not is_numbered:
        role = Role.LABEL
    elif words and not rest and not is_numbered:
        role = Role.SPLIT if split else Role.FILLER
    elif rest & _SUBJECTS or (len(rest) == 1 and rest <= _INITIALS and is_numbered):
        role = Role.SUBJECT
    elif rest & _CONDITIONS or (words and not rest) or is_label:
        role = Role.CONDITION
    else:
        role = Role.UNKNOWN
    return DirectoryName(role, is_live, split)


def is_collection_name(name: str) -> bool:
    """Return whether the directory ``name`` has many samples. ``print_07`` may be one recording."""
    role = parse_directory_name(name).role
    return role in (Role.LABEL, Role.SPLIT) or (role == Role.ATTACK and not name[-1].isdigit())


_LAST_NUMBER = re.compile(r"(.*?)\d+(\D*)")
_FRAME = re.compile(r"(.*?)[ _.-]*(?:frame|frm)[ _-]*\d+.*", re.IGNORECASE)
_CAMERA_IMAGE = re.compile(r"IMG[_-]|DSC|PXL_|DCIM|(?i:photo|selfie|pic|whatsapp|screenshot)")


def parse_recording_name(file_name: str) -> str | None:
    """Return ``a`` for ``a_frame007.png``, "" for ``frame7.png``, and None if it names no frame."""
    match = _FRAME.fullmatch(file_name)
    return match[1] if match else None


def is_numbered_series(file_names: list[str]) -> bool:
    """Return whether the names differ only in their last number and are not camera file names."""
    matches = [_LAST_NUMBER.fullmatch(name.rpartition(".")[0] or name) for name in file_names]
    patterns = {match.groups() if match else None for match in matches}
    return len(patterns) == 1 and None not in patterns and not _CAMERA_IMAGE.match(file_names[0])
