"""Layouts of the public data sets other than OCIM."""

import json
import re
from collections.abc import Iterator
from itertools import batched
from pathlib import PurePosixPath

from mmsafas.errors import UserError
from mmsafas.formats.csv_files import read_text
from mmsafas.prepare.layouts.catalog import layout
from mmsafas.prepare.layouts.ocim import find_split, list_video_names
from mmsafas.prepare.tree import ENROLLMENT_SPLIT, Sample, Tree

_MOBILE_LIVE = re.compile(
    r"/client(\d+)_session0\d_(authenticate|enroll)_(?:mobile|tablet)_[a-z]+$"
)
_MOBILE_ATTACK = re.compile(
    r"/attack_client(\d+)_session01_(print|mattescreen)_[a-z]+_[a-z]+_(photo|video)_[a-z]+$"
)

_CELEBA = re.compile(r"/((train|test)/(\d+)/(live|spoof)/[^/]+)$", re.IGNORECASE)
_CELEBA_LABELS = re.compile(r"(^|/)intra_test/(train|test)_label\.(txt|json)$")
_CELEBA_ATTACKS = (
    *("", "photo", "poster", "a4", "face_mask", "upper_body_mask", "region_mask"),
    *("pc", "pad", "phone", "3d_mask"),
)

_SIW = re.compile(r"/(?:live/(live_\d+)|spoof/([^/]+)/([a-z_]+_\d+))$")
_SIW_LISTS = re.compile(r"(?:^|/)(train|test)list_(?:live|all)\.txt$")

_ROSE = re.compile(r"/(g|ps|pq|vl|vm|mc|mf|mu|ml)_n?t_[a-z0-9]+_w?g_e_(\d+)_\d+$")


@layout(
    "train/real/client001_session02_authenticate_mobile_adverse.mov",
    counts={"train": (120, 192), "dev": (160, 256), "test": (110, 192)},
    name="replay_mobile",
)
def _read_replay_mobile(tree: Tree) -> Iterator[Sample]:
    for path, name in list_video_names(tree):
        if match := _MOBILE_ATTACK.search(name):
            yield Sample(path, False, find_split(name), match[1], f"{match[2]}_{match[3]}")
        elif match := _MOBILE_LIVE.search(name):
            split = ENROLLMENT_SPLIT if match[2] == "enroll" else find_split(name)
            yield Sample(path, True, split, match[1])


@layout("Data/train/1/live/000001.jpg", {"test": (19_923, 47_247)}, name="celeba_spoof")
def _read_celeba_spoof(tree: Tree) -> Iterator[Sample]:
    """Yield the images. Label files override directories, which differ for a few of them."""
    labels, files = _read_celeba_labels(tree), set(tree.files)
    for path in tree.images:
        if match := _CELEBA.search(tree.prepend_root_name(path)):
            key, split, subject, label = match.groups()
            is_live, attack_type = labels.get(key) or (label.lower() == "live", "")
            box_file = f"{path.rpartition('.')[0]}_BB.txt"
            box_file = box_file if box_file in files else ""
            yield Sample(path, is_live, split.lower(), subject, attack_type, box_file=box_file)


def _read_celeba_labels(tree: Tree) -> dict[str, tuple[bool, str]]:
    """Return ``(is_live, attack_type)`` by image. 1 means spoof, and only JSON has attack types."""
    paths = {path for path in tree.files if "_label." in path and _CELEBA_LABELS.search(path)}
    labels = {}
    for path in sorted(paths):
        try:
            if path.endswith(".json"):
                for name, values in json.loads((tree.root / path).read_bytes()).items():
                    label = (True, "") if values[43] == 0 else (False, _CELEBA_ATTACKS[values[40]])
                    labels[name.removeprefix("Data/")] = label
            elif path.removesuffix("txt") + "json" not in paths:
                for name, value in batched(read_text(tree.root / path).split(), 2, strict=True):
                    labels[name.removeprefix("Data/")] = int(value) == 0, ""
        except ValueError, LookupError, AttributeError, TypeError:
            raise UserError(f"{tree.root / path} is not a CelebA-Spoof label file") from None
    return labels


@layout("Live/Live_1.mov and Spoof/Replay/Replay_1.mov", {"all": (785, 915)}, name="siw_mv2")
def _read_siw_mv2(tree: Tree) -> Iterator[Sample]:
    """Yield each video as a subject, since none are published. Optional list files give splits."""
    splits = {
        PurePosixPath(name).stem.lower(): match[1]
        for path in tree.files
        if (match := _SIW_LISTS.search(path))
        for name in read_text(tree.root / path).split()
    }
    for path, name in list_video_names(tree):
        if match := _SIW.search(name):
            stem, attack = match[1] or match[3], {"paper": "print"}.get(match[2], match[2] or "")
            yield Sample(path, not attack, splits.get(stem, ""), stem, attack)


@layout("2/G_NT_HS_g_E_2_1.mp4", {"train": (448, 1300), "test": (449, 1300)}, name="rose_youtu")
def _read_rose_youtu(tree: Tree) -> Iterator[Sample]:
    for path, name in list_video_names(tree):
        if match := _ROSE.search(name):
            attack, subject = "" if match[1] == "g" else match[1], int(match[2])
            split = "train" if subject <= 12 else "test"
            yield Sample(path, not attack, split, str(subject), attack)
