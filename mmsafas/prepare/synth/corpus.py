"""Assignment of subjects to the simulated cameras, and the writing of their domains."""

import re
from collections import defaultdict
from functools import partial
from operator import attrgetter
from pathlib import Path

import cv2
import numpy as np

from mmsafas.augmentation.attacks import to_float
from mmsafas.errors import UserError
from mmsafas.formats.generated_domains import check_replaceable, start_domain
from mmsafas.formats.manifest import Clip, format_context_boxes, write_manifest
from mmsafas.formats.metadata import CropRule
from mmsafas.media.images import IMAGE_SUFFIXES, get_suffix, is_hidden, require_image
from mmsafas.prepare.synth.cameras import ALL_CAMERAS, OCIM_CAMERAS, render_clip
from mmsafas.prepare.synth.clip_specs import MIN_PUBLIC_SUBJECTS, list_clip_specs
from mmsafas.prepare.synth.drawing import draw_face
from mmsafas.utils.processes import count_usable_cores, map_in_parallel

DEFAULT_SUBJECTS, MIN_SUBJECTS = 30, 2


def synthesize_corpus(
    root: str | Path,
    faces: str | Path | None = None,
    seed: int = 0,
    subjects: int | None = None,
    takes: int = 2,
    frames: int = 3,
    workers: int | None = None,
    like_public: bool = False,
) -> dict[str, int]:
    """Write a data root with one simulated domain for each camera.

    Args:
        root: The data root. Previous simulated domains in it are replaced.
        faces: A directory of portraits to use instead of drawn faces.
        seed: The random seed, which determines every byte of the output.
        subjects: The subject count of each camera. The default is 30 drawn faces, or an equal
            part of the subjects in ``faces``.
        takes: The number of prints and of replays of each subject, who has as many live clips.
        frames: The crop count of each clip.
        workers: The process count. The default is the number of usable cores.
        like_public: Whether to add the splits, columns and domains that the shipped protocols need.

    Returns:
        The clip count of each domain.

    Raises:
        UserError: If a count is too small, or a domain's directory contains other data.
    """
    min_subjects = MIN_PUBLIC_SUBJECTS if like_public else MIN_SUBJECTS
    limits = {"subjects": (subjects, min_subjects), "takes": (takes, 1), "frames": (frames, 1)}
    for name, (value, minimum) in (limits | {"seed": (seed, 0)}).items():
        if value is not None and value < minimum:
            raise UserError(f"{name} must be at least {minimum}, got {value}")
    directories = [Path(root, name) for name in (ALL_CAMERAS if like_public else OCIM_CAMERAS)]
    if faces is None:
        subject_count = (subjects or DEFAULT_SUBJECTS) * len(directories)
        portraits: dict[str, list[Path]] = {f"{index:04d}": [] for index in range(subject_count)}
    else:
        portraits = _find_portraits(Path(faces), (subjects or min_subjects) * len(directories))
    names = np.random.default_rng(seed).permutation(sorted(portraits)).tolist()
    check_replaceable(directories, "synth")
    for directory in directories:
        start_domain(directory, "synth", CropRule(), f"{faces or 'drawn faces'}, seed {seed}")
    names = names[: subjects and subjects * len(directories)]
    tasks = [(index, name, portraits[name]) for index, name in enumerate(names)]
    write = partial(_write_subject, directories, seed, takes, frames, like_public)
    clips: dict[Path, list[Clip]] = {directory: [] for directory in directories}
    for directory, subject_clips in map_in_parallel(write, tasks, workers or count_usable_cores()):
        clips[directory] += subject_clips
    for directory in directories:
        write_manifest(directory, sorted(clips[directory], key=attrgetter("key")))
    return {directory.name: len(clips[directory]) for directory in directories}


def _find_portraits(directory: Path, min_subjects: int) -> dict[str, list[Path]]:
    """Group images by subject: the subdirectory, or the file name up to its last underscore."""
    portraits = defaultdict(list)
    for path in sorted(directory.rglob("*")):
        parts = path.relative_to(directory).parts
        if get_suffix(path.name) in IMAGE_SUFFIXES and not any(map(is_hidden, parts)):
            portraits[parts[0] if parts[1:] else re.sub(r"_[^_]*$", "", path.stem)].append(path)
    if len(portraits) < min_subjects:
        raise UserError(
            f"{directory} has images of {len(portraits)} subjects, expected at least "
            f"{min_subjects}; name them SUBJECT_ANYTHING.jpg, or give each subject a subdirectory"
        )
    return portraits


def _read_face(path: Path) -> np.ndarray:
    """Return the center of a portrait as a float image of shape (384, 384, 3)."""
    image = require_image(path)
    side = round(0.75 * min(image.shape[:2]))
    top, left = ((length - side) // 2 for length in image.shape[:2])
    center = image[top : top + side, left : left + side]
    return to_float(cv2.resize(center, (384, 384), interpolation=cv2.INTER_AREA))


def _write_subject(
    directories: list[Path],
    seed: int,
    takes: int,
    frame_count: int,
    like_public: bool,
    task: tuple[int, str, list[Path]],
) -> tuple[Path, list[Clip]]:
    """Write the clips of a subject, given by its index, name and portraits, to its domain."""
    index, subject, portraits = task
    directory, rng = directories[index % len(directories)], np.random.default_rng((seed, index))
    faces = [_read_face(path) for path in portraits[:takes]] or [draw_face(rng)]
    camera, clips = ALL_CAMERAS[directory.name], []
    names = [f"{frame:06d}.jpg" for frame in range(frame_count)]
    for spec in list_clip_specs(directory.name, index // len(directories), takes, like_public):
        key = f"{index:04d}_{spec.name}_{spec.attack_type or 'live'}"
        face = faces[spec.take % len(faces)]
        jpegs, box = render_clip(face, camera, spec.attack, frame_count, rng)
        for name, jpeg in zip(names, jpegs, strict=True):
            (directory / f"crops/{key}_{name}").write_bytes(jpeg)
        labels = (spec.attack is None, spec.split, subject, spec.attack_type)
        # A simulated camera captures only the crop, which is therefore its context image too.
        boxes = format_context_boxes(dict.fromkeys(names, box))
        clips.append(Clip(key, *labels, f"crops/{key}_", " ".join(names), "", boxes, spec.columns))
    return directory, clips
