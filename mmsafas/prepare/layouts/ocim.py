"""Layouts of the four data sets in the leave-one-out benchmark.

Each data set has a parser of video names, which the layouts of preprocessed copies reuse. A parser
takes a video's path and its normalized name, and returns None if the name does not match.
"""

import re
from collections.abc import Iterator
from itertools import starmap

from mmsafas.formats.splits import parse_split
from mmsafas.prepare.layouts.catalog import layout
from mmsafas.prepare.tree import Sample, Tree

_OULU = re.compile(r"(?:^|[/_])([1-6])_([1-3])_(\d\d)_([1-5])$")
_OULU_ATTACKS = {"1": "", "2": "print1", "3": "print2", "4": "replay1", "5": "replay2"}

# The complete stem determines the label: 2.avi is live and HR_2.avi is an attack.
_CASIA = re.compile(r"[/_](train|test)[/_](?:[a-z]+[/_])*(\d\d?)[/_](?:nm_)?([1-8]|hr_[1-4])$")
_CASIA_ATTACKS = ("", "warped_print", "cut_print", "replay")

_REPLAY_LIVE = re.compile(r"client(\d+)_session01_webcam_authenticate_[a-z]+_\d$")
_REPLAY_ATTACK = re.compile(
    r"attack_(print|mobile|highdef)_client(\d+)_session01_[a-z]+_(photo|video)_[a-z]+$"
)
_SPLIT_WORD = re.compile(r"(?<=[/_-])(train|devel|dev|test)(?=[/_])")

_MSU = re.compile(r"(real|attack)_client(\d+)_(?:android|laptop)_sd_(?:([a-z]+_[a-z]+)_)?scene01$")
_MSU_TRAIN_SUBJECTS = {2, 3, 5, 6, 7, 8, 9, 11, 12, 21, 22, 34, 53, 54, 55}


def find_split(name: str) -> str:
    """Return the last split that the path ``name`` mentions, or an empty string."""
    words = _SPLIT_WORD.findall(name)
    return parse_split(words[-1]) if words else ""


def parse_oulu_name(path: str, name: str) -> Sample | None:
    """Parse an OULU-NPU name: ``PHONE_SESSION_SUBJECT_TYPE``."""
    if not (match := _OULU.search(name)):
        return None
    phone, session, subject, access_type = match.groups()
    split = "train" if int(subject) <= 20 else "dev" if int(subject) <= 35 else "test"
    attack, columns = _OULU_ATTACKS[access_type], {"phone": phone, "session": session}
    return Sample(path, not attack, split, subject, attack, origin="oulu_npu", columns=columns)


def parse_casia_name(path: str, name: str) -> Sample | None:
    """Parse a CASIA-FASD name: ``SPLIT/SUBJECT/CLIP``."""
    if not (match := _CASIA.search(name)):
        return None
    split, number, clip = match.groups()
    attack = _CASIA_ATTACKS[int(clip[-1]) - 1 if clip.startswith("hr") else (int(clip) - 1) // 2]
    subject = int(number) + 20 * (split == "test")  # the test directories restart at 1
    return Sample(path, not attack, split, str(subject), attack, origin="casia_fasd")


def parse_replay_name(path: str, name: str) -> Sample | None:
    """Parse a Replay-Attack name, whose directories give the split."""
    if match := _REPLAY_LIVE.search(name):
        subject, attack = match[1], ""
    elif match := _REPLAY_ATTACK.search(name):
        subject, attack = match[2], f"{match[1]}_{match[3]}"
    else:
        return None
    return Sample(path, not attack, find_split(name), subject, attack, origin="replay_attack")


def parse_msu_name(path: str, name: str) -> Sample | None:
    """Parse an MSU-MFSD name: ``LABEL_clientSUBJECT_CAMERA_SD_ATTACK_scene01``."""
    match = _MSU.search(name)
    return match and create_msu_sample(path, match[1] == "real", int(match[2]), match[3] or "")


def create_msu_sample(path: str, is_live: bool, subject: int, attack_type: str) -> Sample:
    """Return an MSU-MFSD sample in the official split of ``subject``."""
    split = "train" if subject in _MSU_TRAIN_SUBJECTS else "test"
    return Sample(path, is_live, split, f"{subject:03d}", attack_type, origin="msu_mfsd")


NAME_PARSERS = (parse_msu_name, parse_replay_name, parse_oulu_name, parse_casia_name)


def list_video_names(tree: Tree) -> list[tuple[str, str]]:
    """Return each video's path and its normalized name: the lower-case path without a suffix."""
    return [(p, re.sub(r"\.[^./]*$", "", tree.prepend_root_name(p).lower())) for p in tree.videos]


@layout(
    "Train_files/1_1_01_1.avi",
    counts={"train": (360, 1440), "dev": (270, 1080), "test": (360, 1440)},
    name="oulu_npu",
)
def _read_oulu_npu(tree: Tree) -> Iterator[Sample]:
    return filter(None, starmap(parse_oulu_name, list_video_names(tree)))


@layout("train_release/1/HR_1.avi", {"train": (60, 180), "test": (90, 270)}, name="casia_fasd")
def _read_casia_fasd(tree: Tree) -> Iterator[Sample]:
    return filter(None, starmap(parse_casia_name, list_video_names(tree)))


@layout(
    "train/real/client001_session01_webcam_authenticate_adverse_1.mov",
    counts={"train": (60, 300), "dev": (60, 300), "test": (80, 400)},
    name="replay_attack",
)
def _read_replay_attack(tree: Tree) -> Iterator[Sample]:
    samples = filter(None, starmap(parse_replay_name, list_video_names(tree)))
    return (sample for sample in samples if "/enroll/" not in f"/{sample.path.lower()}")


@layout(
    "scene01/real/real_client001_android_SD_scene01.mp4",
    counts={"train": (30, 90), "test": (40, 120)},
    name="msu_mfsd",
)
def _read_msu_mfsd(tree: Tree) -> Iterator[Sample]:
    return filter(None, starmap(parse_msu_name, list_video_names(tree)))
