"""Recognizes the data in a model's lineage by its name, or by content under another name."""

import hashlib
import heapq
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from mmsafas.formats.manifest import read_domain_metadata, read_manifest
from mmsafas.formats.metadata import SeenDomain, Stage

#: The stages that fit weights to their data.
WEIGHT_STAGES: tuple[Stage, ...] = ("training", "adaptation")
SIGNATURE_SAMPLES = 16
_HASHED_SOURCE_BYTES = 2**20


def describe_domain(directory: Path) -> SeenDomain:
    """Return a domain's name, and digests of a few crops and of a few of its source files.

    Samples are selected by a hash of their keys, so adding clips replaces few of them.
    """
    directory = directory.absolute()
    clips = read_manifest(directory)
    clips = clips[clips.acquired]
    keys = clips.key.tolist()
    paths = (directory.parent / clips.list_crop_paths(row)[0] for row in _select_samples(keys))
    digests = {_hash_bytes(path.read_bytes()) for path in paths if path.exists()}
    if source := read_domain_metadata(directory).source:
        digests.update(describe_raw_data(directory.name, Path(source), keys).signature)
    return SeenDomain(directory.name, tuple(sorted(digests)))


def describe_raw_data(name: str, root: Path, sample_paths: Sequence[str]) -> SeenDomain:
    """Return digests of a few of ``sample_paths``, the files and frame directories in ``root``."""
    digests = set()
    for index in _select_samples([path.rpartition("/")[2] for path in sample_paths]):
        with suppress(OSError, ValueError):  # a domain's source may have been deleted
            path = root / sample_paths[index]
            path = max(path.iterdir()) if path.is_dir() else path
            if path.is_file():
                with path.open("rb") as file:
                    content = file.read(_HASHED_SOURCE_BYTES)
                digests.add(_hash_bytes(b"%d:%b" % (path.stat().st_size, content)))
    return SeenDomain(name, tuple(sorted(digests)))


def find_in_lineage(lineage: Iterable[SeenDomain], data: SeenDomain, *stages: Stage) -> str | None:
    """Return the name under which one of ``stages`` has seen ``data``, or None."""
    for entry in lineage:
        is_match = entry.name == data.name or set(entry.signature) & set(data.signature)
        if is_match and entry.stage in stages:
            return entry.name
    return None


def find_seen_domains(
    lineage: Sequence[SeenDomain], root: Path, domains: Sequence[str]
) -> list[int]:
    """Return the indices of the ``domains`` in ``root`` that weights in ``lineage`` have seen."""
    return [
        index
        for index, name in enumerate(domains)
        if lineage and find_in_lineage(lineage, describe_domain(root / name), *WEIGHT_STAGES)
    ]


def _select_samples(keys: Sequence[str]) -> list[int]:
    checksums = [zlib.crc32(key.encode(errors="backslashreplace")) for key in keys]
    return heapq.nsmallest(SIGNATURE_SAMPLES, range(len(keys)), key=checksums.__getitem__)


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
