"""A data root: a directory for each domain, with ``manifest.csv``, ``domain.json`` and crops."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmsafas.errors import UserError
from mmsafas.formats.content_digest import hash_file_contents
from mmsafas.formats.csv_files import find_table, format_csv, normalize_name, read_bytes
from mmsafas.formats.labels import CLASSES, parse_label
from mmsafas.formats.metadata import FORMAT_VERSION, DomainMetadata
from mmsafas.formats.migration import get_format_version
from mmsafas.formats.splits import normalize_split_name
from mmsafas.utils import atomic

MANIFEST_FILE = "manifest.csv"
DOMAIN_METADATA_FILE = "domain.json"
MISSING_DATA_HINT = "make one with `mmsafas prepare`, or a simulated one with `mmsafas synth`"


class Clip(NamedTuple):
    """One video or image. A file's path in the domain is ``crops`` followed by its name."""

    key: str
    is_live: bool
    split: str = ""
    subject: str = ""
    attack_type: str = ""
    crops: str = ""
    frames: str = ""  # "000000.jpg 000005.jpg": ascending frame numbers; empty after a failure
    failure: str = ""
    surroundings: str = ""  # see format_context_boxes
    columns: Mapping[str, str] = {}  # the user's extra columns, by name


class ContextFrame(NamedTuple):
    """A crop with a stored context image. Both paths are relative to the data root."""

    frame: int
    crop_path: str
    path: str
    box: tuple[float, float, float, float]  # the face in the image at ``path``


_TEXT_COLUMNS = ("split", "subject", "attack_type", "crops", "frames", "failure", "surroundings")
_HEADER = ("video_key", "label", *_TEXT_COLUMNS)
_ARRAYS = ("key", "is_live", *_TEXT_COLUMNS, "domain")
_get_text_values = attrgetter(*_TEXT_COLUMNS)


@dataclass
class Clips:
    """``Clip`` rows as arrays. They hold no Python objects, so forked workers do not copy them."""

    key: np.ndarray
    is_live: np.ndarray
    split: np.ndarray
    subject: np.ndarray
    attack_type: np.ndarray
    crops: np.ndarray
    frames: np.ndarray
    failure: np.ndarray
    surroundings: np.ndarray
    domain: np.ndarray
    columns: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_rows(cls, clips: Sequence[Clip], domain: str) -> Clips:
        """Build from rows that are in no manifest, such as the samples of a raw directory."""
        extra_names = dict.fromkeys(name for clip in clips for name in clip.columns)
        return cls(
            is_live=np.array([clip.is_live for clip in clips], dtype=bool),
            domain=to_text_array([domain] * len(clips)),
            columns={
                name: to_text_array([clip.columns.get(name, "") for clip in clips])
                for name in extra_names
            },
            **{n: to_text_array([getattr(c, n) for c in clips]) for n in ("key", *_TEXT_COLUMNS)},
        )

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, rows: np.ndarray) -> Clips:
        return Clips(
            **{name: getattr(self, name)[rows] for name in _ARRAYS},
            columns={name: values[rows] for name, values in self.columns.items()},
        )

    def get_clip(self, row: int) -> Clip:
        """Return the row at the index ``row``."""
        text = {name: getattr(self, name)[row] for name in _TEXT_COLUMNS}
        columns = {name: values[row] for name, values in self.columns.items()}
        return Clip(self.key[row], bool(self.is_live[row]), **text, columns=columns)

    @staticmethod
    def concatenate(parts: list[Clips]) -> Clips:
        """Concatenate ``parts``. An extra column is empty in the parts that do not have it."""
        if len(parts) == 1:
            return parts[0]
        extra_names = {
            normalize_name(name): name for part in reversed(parts) for name in part.columns
        }
        return Clips(
            **{name: np.concatenate([getattr(p, name) for p in parts]) for name in _ARRAYS},
            columns={
                name: np.concatenate([part.get_column(name, required=False) for part in parts])
                for name in extra_names.values()
            },
        )

    @property
    def acquired(self) -> np.ndarray:
        return self.frames != ""

    @property
    def has_context(self) -> np.ndarray:
        return self.acquired & (self.surroundings != "")

    def get_column(self, name: str, required: bool = True) -> np.ndarray:
        """Return a built-in or extra column by its normalized name; an extra column has priority.

        A missing column raises ``UserError`` if it is ``required``, and is otherwise all empty.
        """
        columns = {"video_key": self.key, "label": to_text_array(CLASSES)[self.is_live.astype(int)]}
        built_in = ("split", "subject", "attack_type", "domain", "failure")
        columns |= {key: getattr(self, key) for key in built_in} | self.columns
        for key in reversed(columns):
            if normalize_name(key) == normalize_name(name):
                return columns[key]
        if required:
            raise UserError(f"the data has no column {name!r}; it has {', '.join(columns)}")
        return to_text_array([""] * len(self))

    def select_evaluation_frames(self, row: int, count: int | None) -> list[int]:
        """Return the indices of the scored crops among a clip's crops."""
        return select_evaluation_frames(
            list(map(parse_frame_number, self.frames[row].split())), count
        )

    def list_crop_paths(self, row: int) -> list[str]:
        """Return the paths of a clip's crops, relative to the data root."""
        stem = f"{self.domain[row]}/{self.crops[row]}"
        return [stem + frame for frame in self.frames[row].split()]

    def list_context_frames(self, row: int) -> list[ContextFrame]:
        """Return a clip's crops that have a context image, in frame order."""
        stem = f"{self.domain[row]}/{self.crops[row]}"
        crops = {parse_frame_number(name): name for name in self.frames[row].split()}
        try:
            return [
                ContextFrame(frame, stem + crops[frame], stem + name, box)
                for name, box in parse_context_boxes(self.surroundings[row]).items()
                if (frame := parse_frame_number(name)) in crops
            ]
        except ValueError:
            raise UserError(
                f"{self.domain[row]}/{MANIFEST_FILE}: {self.key[row]} has corrupt surroundings; "
                "prepare the domain again"
            ) from None


def parse_frame_number(name: str) -> int:
    """Return 5 for both ``000005.jpg`` and ``000005.wide.jpg``."""
    return int(name.partition(".")[0])


def format_context_boxes(boxes: Mapping[str, Iterable[float]]) -> str:
    """Format each image's name and face box as ``NAME:LEFT:TOP:RIGHT:BOTTOM``, unrounded."""
    return " ".join(":".join([name, *map(repr, map(float, box))]) for name, box in boxes.items())


def parse_context_boxes(text: str) -> dict[str, tuple[float, float, float, float]]:
    """Parse the result of ``format_context_boxes``."""
    return {
        name: (float(left), float(top), float(right), float(bottom))
        for name, left, top, right, bottom in (entry.split(":") for entry in text.split())
    }


def select_evaluation_frames(frame_numbers: Sequence[int], count: int | None) -> list[int]:
    """Return the indices of the frames nearest to ``count`` evenly spaced times; all for None."""
    if count is None or len(frame_numbers) <= count:
        return list(range(len(frame_numbers)))
    first, span = frame_numbers[0], frame_numbers[-1] - frame_numbers[0]
    candidates, selected = list(range(len(frame_numbers))), []
    for segment in range(count):
        position = first + span * (segment + 0.5) / count
        distances = [abs(frame_numbers[index] - position) for index in candidates]
        selected.append(candidates.pop(distances.index(min(distances))))
    return sorted(selected)


def escape_non_utf8(text: str) -> str:
    """Escape the bytes of a file name that are not valid UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def to_text_array(values: Iterable[str]) -> np.ndarray:
    """Return ``values`` as an array of variable-width strings."""
    return np.array(values, dtype=np.dtypes.StringDType())


def list_domains(root: Path) -> list[str]:
    """Return the sorted names of the domains in ``root``, or raise ``UserError`` if it has none."""
    domains = sorted(path.parent.name for path in root.glob(f"*/{MANIFEST_FILE}"))
    if (root / MANIFEST_FILE).is_file() and not domains:
        raise UserError(f"{root} is one domain; the data root is its parent directory")
    if not domains:
        raise UserError(f"{root} is not a data root; {MISSING_DATA_HINT}")
    return domains


def write_manifest(directory: Path, clips: Iterable[Clip]) -> None:
    """Write a domain's manifest. An extra column with a reserved name gets the prefix ``list_``."""
    clips, reserved_names = list(clips), set(map(normalize_name, _HEADER))
    extra_names = dict.fromkeys(name for clip in clips for name in clip.columns)
    header = [
        *_HEADER,
        *(
            f"list_{name}" if normalize_name(name) in reserved_names else name
            for name in extra_names
        ),
    ]
    blanks = [""] * len(extra_names)
    rows = (
        (c.key, CLASSES[c.is_live], *_get_text_values(c), *map(c.columns.get, extra_names, blanks))
        for c in clips
    )
    atomic.write_text(directory / MANIFEST_FILE, escape_non_utf8(format_csv(header, rows)))


def read_manifest(directory: Path) -> Clips:
    """Read a domain's manifest, or raise ``UserError`` if it is missing or invalid."""
    path = directory / MANIFEST_FILE
    if not path.is_file():
        raise UserError(f"{directory} is not a prepared domain; {MISSING_DATA_HINT}")
    names = {name: [normalize_name(name)] for name in _HEADER}
    try:
        content = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 at byte {error.start}; save it as UTF-8") from None
    table = find_table(path, content, names, ("video_key", "label", "crops", "frames"))
    if table is None:
        raise UserError(f"{path} lacks the header {','.join(_HEADER)}")
    converters = {"split": normalize_split_name}  # an edited manifest may have "Validation"
    return Clips(
        key=to_text_array(table.get_column("video_key")),
        is_live=np.array(
            table.parse_column("label", lambda label: parse_label(label, None)), dtype=bool
        ),
        domain=to_text_array([directory.name] * len(table)),
        columns={name: to_text_array(table.get_column(name)) for name in table.extra_columns},
        **{n: to_text_array(table.parse_column(n, converters.get(n, str))) for n in _TEXT_COLUMNS},
    )


def write_domain_metadata(directory: Path, metadata: DomainMetadata) -> None:
    """Write a domain's ``domain.json``."""
    atomic.write_json(
        directory / DOMAIN_METADATA_FILE, {"format": FORMAT_VERSION, **metadata.to_dict()}
    )


def read_domain_metadata(directory: Path) -> DomainMetadata:
    """Read a domain's ``domain.json``, or raise ``UserError`` if it is missing or invalid."""
    path = directory / DOMAIN_METADATA_FILE
    try:
        stored = json.loads(path.read_bytes())
    except OSError, ValueError:
        raise UserError(f"{path} is missing or corrupt; prepare the domain again") from None
    get_format_version(stored, path, FORMAT_VERSION)
    try:
        return DomainMetadata.from_dict(stored)
    except UserError as error:
        raise UserError(f"{path} is corrupt: {error}; prepare the domain again") from None


def compute_data_fingerprint(root: str | Path | None, domains: Iterable[str] | None = None) -> str:
    """Return a digest of the domains' manifests, metadata and images, but not of their location."""
    if root is None:
        return ""
    root, digest = Path(root), hashlib.sha256()
    for domain in domains or list_domains(root):
        metadata = json.loads((root / domain / DOMAIN_METADATA_FILE).read_bytes())
        metadata.pop("source", None)
        digest.update(json.dumps([domain, metadata], sort_keys=True).encode())
        digest.update((root / domain / MANIFEST_FILE).read_bytes())
        images = list_images(read_manifest(root / domain))
        digest.update(hash_file_contents(root / domain, images).encode())
    return digest.hexdigest()


def list_images(clips: Clips) -> list[str]:
    """Return the paths of all crops and context images, relative to their domain."""
    columns = (column.tolist() for column in (clips.crops, clips.frames, clips.surroundings))
    return [
        prefix + name
        for prefix, frames, surroundings in zip(*columns, strict=True)
        for name in list_file_names(frames, surroundings)
    ]


def list_file_names(frames: str, surroundings: str) -> Iterable[str]:
    """Return the distinct file names in a clip's ``frames`` and ``surroundings`` columns."""
    names = frames.split()
    if not surroundings:
        return names
    return dict.fromkeys(names + [entry.partition(":")[0] for entry in surroundings.split()])
