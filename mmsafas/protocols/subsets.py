"""The training, held-out and test clips of a run, which are checked before it starts."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from mmsafas.errors import UserError
from mmsafas.formats.manifest import (
    Clips,
    list_domains,
    list_file_names,
    read_domain_metadata,
    read_manifest,
)
from mmsafas.formats.splits import SPLITS, normalize_split_name
from mmsafas.protocols.holdout import get_holdout_group_names, select_holdout_groups
from mmsafas.protocols.ocim import find_ocim_protocol
from mmsafas.protocols.parts import Part, find_missing_class
from mmsafas.protocols.selections import is_in
from mmsafas.protocols.subjects import PUBLIC_LAYOUTS


def read_domain(
    root: Path, domain: str, splits: Sequence[str] | str | None, part: Part | None = None
) -> Clips:
    """Return a domain's clips in ``splits`` (None for all), among those of a protocol's ``part``.

    Raises:
        UserError: A split is unknown, or the clips lack a class.
    """
    clips = part[domain] if part else read_manifest(root / domain)
    if splits is not None:
        names = set(map(normalize_split_name, [splits] if isinstance(splits, str) else splits))
        if unknown := names - {*SPLITS, *clips.split.tolist()}:
            raise UserError(f"unknown split {min(unknown)!r}; the usual ones are train, dev, test")
        clips = clips[is_in(clips.split, names)]
    _check_both_classes(clips, domain, "" if splits is None else f" in the splits {list(splits)}")
    return clips


def split_sources(
    root: Path,
    sources: Sequence[str],
    target: str | None,
    splits: Sequence[str] | None,
    holdout: float,
    extra_train: str | Path | None = None,
    part: Part | None = None,
) -> tuple[Clips, Clips]:
    """Return the sources' training clips and held-out clips, which have no subject in common.

    In a user's data, ``test`` rows are excluded and ``dev`` rows are held out, unless ``splits``
    or a protocol selects the rows.

    Args:
        root: The data root.
        sources: The names of the source domains.
        target: The name of the target domain, which identifies an OCIM protocol.
        splits: The splits to use, or None for the default.
        holdout: The fraction of subjects to hold out of a source without usable ``dev`` rows.
        extra_train: Another data root, whose domains of the same names add training clips.
        part: The clips of a protocol's ``train`` part.

    Raises:
        UserError: A source lacks a class, or has too few subjects for ``holdout``.
    """
    uses_splits = splits is None and part is None and not find_ocim_protocol(sources, target)
    trainable, dev, split_domains = {}, {}, set()
    for source in sources:
        clips = read_domain(root, source, splits, part)
        layout = read_domain_metadata(root / source).layout
        dev[source] = clips[np.zeros(0, int)]
        if uses_splits and layout not in PUBLIC_LAYOUTS:
            split_domains.add(source)
            dev[source], clips = clips[clips.split == "dev"], _drop_dev_and_test(clips)
            _check_both_classes(clips, source, " outside its dev and test rows")
        trainable[source] = clips

    def drop_groups(clips: Clips, names: set[str]) -> Clips:
        return clips[~is_in(get_holdout_group_names(root, clips), names)]

    groups = {name: get_holdout_group_names(root, clips) for name, clips in trainable.items()}
    if any(map(len, dev.values())):  # a dev row of a training subject is not independent
        trained_groups = {group for names in groups.values() for group in names.tolist()}
        dev = {name: drop_groups(clips, trained_groups) for name, clips in dev.items()}
    fractions = {name: holdout if find_missing_class(dev[name]) else 0 for name in sorted(sources)}
    selected = select_holdout_groups([(trainable[n], groups[n], fractions[n]) for n in fractions])

    train_parts, held_out_parts = [], []
    for name in sources:
        is_held_out = is_in(groups[name], selected)
        train_parts.append(trainable[name][~is_held_out])
        held_out_parts += [trainable[name][is_held_out], dev[name]]
        selected.update(get_holdout_group_names(root, dev[name]).tolist())
    for name, clips in _read_extra_clips(root, sources, extra_train).items():
        clips = _drop_dev_and_test(clips) if name in split_domains else clips
        train_parts.append(drop_groups(clips, selected))
    held_out = Clips.concatenate(held_out_parts)
    if missing_class := find_missing_class(held_out):
        if holdout:
            raise UserError(
                f"the sources have too few subjects for holdout={holdout}, which selects no "
                f"{missing_class} for the threshold; add subjects, or set holdout=0"
            )
        held_out = held_out[np.zeros(0, int)]
    return Clips.concatenate(train_parts), held_out


def _drop_dev_and_test(clips: Clips) -> Clips:
    return clips[(clips.split != "dev") & (clips.split != "test")]


def _check_both_classes(clips: Clips, domain: str, scope: str) -> None:
    if missing_class := find_missing_class(clips):
        raise UserError(f"domain {domain!r} has no {missing_class}{scope}; it needs both classes")


def _read_extra_clips(root: Path, sources: Sequence[str], extra_root: str | Path | None) -> Part:
    """Read the sources' domains in ``extra_root``, with file paths relative to ``root``."""
    if extra_root is None:
        return {}
    part = {}
    for domain in sorted(set(sources) & set(list_domains(Path(extra_root)))):
        part[domain] = clips = read_manifest(directory := Path(extra_root, domain))
        relative_path = os.path.relpath(directory.resolve(), (root / domain).resolve())
        clips.crops = f"{Path(relative_path).as_posix()}/" + clips.crops
    if not part:
        raise UserError(f"extra_train: {extra_root} has none of the sources {', '.join(sources)}")
    return part


def check_files_exist(root: Path, clips: Clips, needs_context: bool) -> None:
    """Raise ``UserError`` if a crop is missing or, with ``needs_context``, a context image.

    Each directory is listed once, which is much faster than a ``stat`` of each file.
    """
    clips = clips[clips.acquired]
    if needs_context and not clips.has_context.all():
        raise UserError(
            f"this model needs context images, but {clips.domain[~clips.has_context][0]!r} "
            "has only face crops; run `mmsafas prepare` on its whole frames again"
        )

    @lru_cache(maxsize=1)
    def list_files(directory: str) -> set[str]:
        return set(os.listdir(root / directory) if (root / directory).is_dir() else ())  # noqa: PTH208

    stems = (clips.domain + "/" + clips.crops).tolist()
    context_boxes = clips.surroundings.tolist() if needs_context else [""] * len(clips)
    for stem, *columns in sorted(zip(stems, clips.frames.tolist(), context_boxes, strict=True)):
        directory, _, prefix = stem.rpartition("/")
        file_names = list_files(directory)
        for name in list_file_names(*columns):
            if prefix + name not in file_names:
                raise UserError(
                    f"the crop {root / (stem + name)} is missing; run `mmsafas prepare` again"
                )
