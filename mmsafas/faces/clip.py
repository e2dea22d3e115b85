"""Decoding of a clip's files into face crops, shared by preparation and inference."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from mmsafas.faces.crop import Box, crop_face
from mmsafas.faces.tracking import FaceTracker
from mmsafas.formats.metadata import CropRule
from mmsafas.media.images import (
    AnimatedImageError,
    MediaDecodeError,
    NotAnImageError,
    open_image,
    read_image,
)
from mmsafas.media.video import open_video, read_video


class NoFaceError(MediaDecodeError):
    """No frame of a clip has a face."""

    def __init__(self) -> None:
        super().__init__("no face found")


class Crop(NamedTuple):
    """The face crop of the frame whose index is ``frame``."""

    frame: int
    image: np.ndarray
    box: Box | None  # None where the input was a crop already
    scene: np.ndarray  # the full upright frame, to which `box` refers


def is_video(source: Path | bytes) -> bool:
    """Return whether ``source`` must be read as a video, that is, has no image format."""
    try:
        with open_image(source):
            return False
    except MediaDecodeError as error:
        return isinstance(error, NotAnImageError)


def detect_media_type(path: Path) -> Literal["photo", "video"] | None:
    """Return the media type by the file's header, regardless of its name; None for neither."""
    try:
        with open_image(path):
            return "photo"
    except AnimatedImageError:
        return "video"
    except MediaDecodeError:
        with suppress(MediaDecodeError), open_video(path):
            return "video"
    return None


def read_frames(
    files: Sequence[Path | bytes], rule: CropRule, skipped: list[str]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index and the image of each ``rule.every``-th video frame, or of each image.

    A corrupt image is noted in ``skipped``. If all are corrupt, ``MediaDecodeError`` is
    raised.
    """
    if len(files) == 1 and is_video(files[0]):
        yield from read_video(files[0], rule.every)
        return
    for index, path in enumerate(files):
        try:
            image = read_image(path)
        except MediaDecodeError as error:
            skipped.append(f"{getattr(path, 'name', index)}: {error}")
            if len(skipped) == len(files):
                raise
        else:
            yield index, image


def crop_frames(
    frames: Iterable[tuple[int, np.ndarray]], rule: CropRule, tracker: FaceTracker | None
) -> Iterator[Crop]:
    """Yield up to ``rule.max_frames`` full-resolution crops of the tracked face.

    Args:
        frames: The index and the image of each frame.
        rule: The margin, and the limit on crops.
        tracker: None if the frames are face crops already.

    Raises:
        NoFaceError: No frame has a face.
    """
    crop_count = 0
    for index, frame in frames:
        upright, box = tracker.track_face(frame) if tracker else (frame, None)
        if box or tracker is None:
            yield Crop(index, crop_face(rule, upright, box) if box else frame, box, upright)
            if (crop_count := crop_count + 1) == rule.max_frames:
                return
    if not crop_count:
        raise NoFaceError
