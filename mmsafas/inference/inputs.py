"""The inputs of the inferencer, and their decoding into frames."""

import base64
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmsafas.faces.channel_order import ChannelOrder
from mmsafas.faces.clip import detect_media_type, is_video, read_frames
from mmsafas.formats.metadata import CropRule
from mmsafas.media.images import (
    IMAGE_SUFFIXES,
    MEDIA_SUFFIXES,
    MediaDecodeError,
    NotAnImageError,
    check_size,
    get_suffix,
    is_hidden,
    read_image,
    sort_naturally,
    to_upright_rgb,
)
from mmsafas.media.video import Frame, sample_video

MIN_IMAGE_SIDE = 24
#: A video gives one frame for each second, and at least this many.
MIN_SAMPLED_FRAMES = 16
#: The images of a clip have no timestamps, so all are scored, at this assumed interval.
_SECONDS_PER_IMAGE = 0.5
MAX_CLIP_IMAGES = 1000
_DATA_URI_PREFIX = r"data:[^,]{0,200},"
#: A missing path of this form may be an encoded face, which a result must not repeat.
_RESEMBLES_BASE64 = re.compile(rf"{_DATA_URI_PREFIX}|[\w+/=\s-]{{256}}", re.ASCII)
_BASE64 = re.compile(rf"(?:{_DATA_URI_PREFIX})?([\w+/=\s-]*)", re.ASCII)


@dataclass(frozen=True)
class Base64:
    """An input that holds a file's content as base64 text or as a ``data:`` URI.

    ``text`` is never opened as a path, so it may come from an untrusted client. Any value that
    cannot be decoded gives the decision ``error``.

    Args:
        text: The encoded image or video.
    """

    text: str = field(repr=False)

    def decode(self) -> bytes:
        """Return the file's content. The standard and the URL-safe alphabets are accepted."""
        if not (isinstance(self.text, str) and (match := _BASE64.fullmatch(self.text))):
            raise MediaDecodeError("the text is not base64")
        try:
            return base64.urlsafe_b64decode(match[1] + "==")
        except ValueError:
            raise MediaDecodeError("the base64 text is truncated") from None


@dataclass(frozen=True)
class Input:
    """A file or its bytes, several image files that form a clip, or an image in memory.

    Attributes:
        image: An array or a PIL image, if there are no ``files``; or the error to report.
        channel_order: That of ``image`` if it is an array. None if it was not specified.
    """

    name: str
    files: Sequence[Path | bytes] = ()
    image: Any = None
    channel_order: ChannelOrder | None = None

    @property
    def may_be_bgr(self) -> bool:
        return self.channel_order is None and isinstance(self.image, np.ndarray)

    @property
    def is_video(self) -> bool:
        return len(self.files) == 1 and is_video(self.files[0])

    def sample_frames(self) -> Iterator[Frame]:
        """Yield the one frame of an image, or frames from the full length of a clip."""
        return map(_require_min_size, self._decode_frames())

    def read_benchmark_frames(self, rule: CropRule) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the index and the image of each frame that preparation would read."""
        frames = read_frames(self.files, rule, []) if self.files else self._decode_frames()
        return (_require_min_size(Frame(*frame[:2]))[:2] for frame in frames)

    def _decode_frames(self) -> Iterable[Frame]:
        if len(self.files) > 1:
            return _read_image_sequence(self.files)
        if not self.files:
            return [Frame(0, _to_rgb(self.image, self.channel_order), may_be_bgr=self.may_be_bgr)]
        try:
            return [Frame(0, read_image(self.files[0]))]
        except NotAnImageError:
            return sample_video(self.files[0], MIN_SAMPLED_FRAMES)


def _read_image_sequence(files: Sequence[Path | bytes]) -> Iterator[Frame]:
    """Skip corrupt files, up to a quarter of ``files``."""
    if (count := len(files)) > MAX_CLIP_IMAGES:
        raise MediaDecodeError(f"the clip has {count} images, past the limit of {MAX_CLIP_IMAGES}")
    error_count = 0
    for index, file in enumerate(files):
        try:
            yield Frame(index, read_image(file), _SECONDS_PER_IMAGE)
        except MediaDecodeError as error:
            if (error_count := error_count + 1) > count / 4:
                raise MediaDecodeError(f"too many of {count} images are corrupt: {error}") from None


def _require_min_size(frame: Frame) -> Frame:
    if (side := min(frame.image.shape[:2])) < MIN_IMAGE_SIDE:
        raise MediaDecodeError(f"the image is too small: {side} px, under {MIN_IMAGE_SIDE} px")
    return frame


def expand_inputs(
    inputs: Any, clips: bool = False, channel_order: ChannelOrder | None = None
) -> Iterator[Input]:
    """Yield one ``Input`` for each file and image; a directory expands to all media below it.

    A string is always a path. With ``clips``, the images of each directory are one input.
    """
    for index, item in enumerate(inputs if _is_collection(inputs) else [inputs]):
        name = f"<input {index}>"
        if hasattr(item, "read"):
            item = item.read()
        if isinstance(item, bytes | bytearray | memoryview):
            yield Input(name, [bytes(item)])
        elif isinstance(item, Base64):
            try:
                yield Input(name, [item.decode()])
            except MediaDecodeError as error:
                yield Input(name, image=error)
        elif not isinstance(item, str | os.PathLike):
            yield Input(name, image=item, channel_order=channel_order)
        elif os.path.isdir(item):  # noqa: PTH112 - Path.is_dir raises on invalid names
            empty = Input(str(item), image=MediaDecodeError("the directory has no image or video"))
            media = _walk_media(os.fspath(item), clips)
            yield next(media, empty)
            yield from media
        elif _RESEMBLES_BASE64.match(str(item)) and not os.path.lexists(item):
            reason = "no such file; pass base64 text as mmsafas.deploy.Base64(text)"
            yield Input(name, image=MediaDecodeError(reason))
        else:
            yield Input(str(item), [Path(item)])


def _is_collection(inputs: Any) -> bool:
    is_single = isinstance(inputs, str | bytes | bytearray | memoryview | Mapping)
    return isinstance(inputs, Iterable) and not (
        is_single or hasattr(inputs, "read") or getattr(inputs, "ndim", 1) != 1
    )


def _walk_media(root: str, clips: bool) -> Iterator[Input]:
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = sort_naturally(name for name in subdirectories if not is_hidden(name))
        paths = [Path(directory, name) for name in sort_naturally(names) if not is_hidden(name)]
        paths = [p for p in paths if get_suffix(p.name) in MEDIA_SUFFIXES or detect_media_type(p)]
        if images := dict.fromkeys(filter(_is_image, paths) if clips else ()):
            yield Input(directory, list(images))
        yield from (Input(str(path), [path]) for path in paths if path not in images)


def _is_image(path: Path) -> bool:
    """Decide by the file's content, or by its suffix if it is corrupt."""
    media_type = detect_media_type(path)
    return media_type == "photo" if media_type else get_suffix(path.name) in IMAGE_SUFFIXES


def _to_rgb(image: Any, channel_order: ChannelOrder | None) -> np.ndarray:
    if isinstance(image, MediaDecodeError):
        raise image
    if isinstance(image, Image.Image):
        return to_upright_rgb(image)
    if not isinstance(image, np.ndarray):
        raise MediaDecodeError(f"expected a path, bytes or an image, got {type(image).__name__}")
    channels = image.shape[2:] or (1,)
    if image.ndim < 2 or not image.size or channels not in ((1,), (3,), (4,)):
        raise MediaDecodeError(f"an array's shape must be (height, width, 3), got {image.shape}")
    if image.dtype.kind != "u" or image.itemsize > 2:
        raise MediaDecodeError(f"an array's dtype must be uint8 or uint16, got {image.dtype}")
    check_size(*image.shape[1::-1])
    image = (image >> 8).astype(np.uint8) if image.itemsize == 2 else image
    if channels == (1,):
        return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    image = np.ascontiguousarray(image[..., :3])
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if channel_order == "bgr" else image
