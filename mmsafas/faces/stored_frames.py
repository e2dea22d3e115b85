"""The reader of prepared clips: which stored frames represent a clip, and their files."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmsafas.faces.context import ContextImage
from mmsafas.faces.crop import Box
from mmsafas.formats.manifest import Clips, select_evaluation_frames
from mmsafas.media.images import require_image

#: A face crop and its context image, as uint8 RGB. The latter is None unless it was requested.
type FaceImages = tuple[np.ndarray, ContextImage | None]


class StoredFrame(NamedTuple):
    """The files of one frame. ``face`` is the face's box in the image at ``context_path``."""

    crop_path: str
    context_path: str | None = None
    face: Box | None = None


def select_stored_frames(
    clips: Clips, row: int, count: int | None, with_context: bool
) -> list[int]:
    """Return the indices, for ``locate_stored_frame``, of ``count`` evenly spaced frames.

    Args:
        clips: The manifest.
        row: The clip's row in ``clips``.
        count: The maximum number of frames; None selects all.
        with_context: Consider only the frames whose context image is stored.
    """
    if not with_context:
        return clips.select_evaluation_frames(row, count)
    return select_evaluation_frames(
        [entry.frame for entry in clips.list_context_frames(row)], count
    )


def locate_stored_frame(
    root: Path, clips: Clips, row: int, index: int, with_context: bool
) -> StoredFrame:
    """Return a frame's files under ``root``. ``index`` wraps around, so it may be a random draw."""
    if not with_context:
        paths = clips.list_crop_paths(row)
        return StoredFrame(f"{root}/{paths[index % len(paths)]}")
    entries = clips.list_context_frames(row)
    _, crop_path, context_path, box = entries[index % len(entries)]
    return StoredFrame(f"{root}/{crop_path}", f"{root}/{context_path}", Box(*box))


def read_stored_frames(
    root: Path, clips: Clips, row: int, count: int | None, with_context: bool
) -> Iterator[FaceImages]:
    """Decode the frames that ``select_stored_frames`` selects.

    Raises:
        UserError: A file is missing or corrupt.
    """
    for index in select_stored_frames(clips, row, count, with_context):
        crop_path, path, face = locate_stored_frame(root, clips, row, index, with_context)
        context = ContextImage(require_image(Path(path)), face) if path and face else None
        yield require_image(Path(crop_path)), context
