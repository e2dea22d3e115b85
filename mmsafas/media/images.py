"""Image decoding to upright uint8 RGB arrays. The format is detected from content, not names."""

import io
import re
import stat
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mmsafas.errors import UserError

#: A file with one of these suffixes is reported if it is corrupt, instead of being skipped.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".heic", ".heif", ".hif", ".jp2", ".pgm", ".ppm"),
}
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"),
    *(".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".vob", ".ogv", ".mxf", ".dv", ".h264", ".h265"),
}
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES

MAX_PIXELS = 120_000_000
MAX_IMAGE_BYTES = 512 * 2**20
#: An image with a lower mean level may hide a face from the detector.
MIN_MEAN_LEVEL = 48

# Pillow's other formats are excluded: some start subprocesses, or open videos as images.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
# In other formats, additional frames are previews, depth maps or pages.
_ANIMATION_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
#: The operation that undoes each value of the EXIF orientation tag.
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS replaces Pillow's warning limit, and a corrupt EXIF field is simply skipped.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.\w+ImagePlugin")


class MediaDecodeError(UserError):
    """One input cannot be decoded. A caller with more inputs reports it and continues.

    ``prepare`` stores the message in the manifest's ``failure`` column.
    """


class NotAnImageError(MediaDecodeError):
    """The content is in no supported image format, but may be a video."""


class AnimatedImageError(NotAnImageError):
    """The image has several frames, and must be decoded as a video."""


def get_suffix(name: str) -> str:
    """Return the lowercase suffix of the file name ``name``, including the dot."""
    return name[name.rfind(".") :].lower()


def is_hidden(name: str) -> bool:
    """Return whether ``name`` is hidden or system metadata, such as ``._image.jpg``."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort ``names`` with numbers in numeric order, so ``2.png`` precedes ``10.png``."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name), name))


def list_images(directory: Path) -> list[Path]:
    """Return the non-hidden files of ``directory`` with an image suffix, in natural order."""
    names = (path.name for path in directory.iterdir() if not is_hidden(path.name))
    return [directory / n for n in sort_naturally(names) if get_suffix(n) in IMAGE_SUFFIXES]


def check_size(width: float, height: float) -> None:
    """Raise ``MediaDecodeError`` if ``width`` times ``height`` exceeds ``MAX_PIXELS``."""
    if width * height > MAX_PIXELS:
        raise MediaDecodeError(
            f"{width:.0f}x{height:.0f} is past the limit of {MAX_PIXELS:,} pixels"
        )


def open_media(source: Path | bytes) -> BinaryIO:
    """Open a non-empty file or bytes. Reject pipes and devices, whose reads could block."""
    if isinstance(source, bytes):
        if not source:
            raise MediaDecodeError("the file is empty")
        return io.BytesIO(source)
    try:
        status = source.stat()
        if not stat.S_ISREG(status.st_mode):
            raise MediaDecodeError("not a file")
        if not status.st_size:
            raise MediaDecodeError("the file is empty")
        return source.open("rb")
    except (OSError, ValueError) as error:
        raise MediaDecodeError(str(getattr(error, "strerror", error)).lower()) from None


@contextmanager
def open_image(source: Path | bytes) -> Iterator[Image.Image]:
    """Open an image and check its size limits, reading only its header."""
    with open_media(source) as file, _translate_pillow_errors():
        header, byte_count = file.read(12), file.seek(0, io.SEEK_END)
        try:
            image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            if header[4:8] != b"ftyp" or header[8:] not in _HEIF_BRANDS:
                raise NotAnImageError("not an image") from None
            _register_heif()
            image = Image.open(file, formats=["HEIF"])
        check_size(*image.size)
        if byte_count > MAX_IMAGE_BYTES:
            raise MediaDecodeError(f"the image is past the limit of {MAX_IMAGE_BYTES >> 20} MiB")
        if image.format in _ANIMATION_FORMATS and getattr(image, "is_animated", False):
            raise AnimatedImageError("an animation, where a still image is needed")
        yield image


@cache
def _register_heif() -> None:
    try:
        import pillow_heif
    except ModuleNotFoundError:
        raise MediaDecodeError("reading HEIC needs pillow-heif, which is not installed") from None
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


@contextmanager
def _translate_pillow_errors() -> Iterator[None]:
    try:
        yield
    except MediaDecodeError:
        raise
    except Image.DecompressionBombError:
        raise MediaDecodeError(f"the image is past the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # the errors of Pillow's decoders share no base class
        raise MediaDecodeError("the image is damaged or cut short") from error


def _get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """Return the operation that the orientation tag requests, or None if it is absent or corrupt.

    ``ImageOps.exif_transpose`` also serializes all other tags, and raises if one has a wrong type.
    """
    try:
        return _TRANSPOSE_BY_ORIENTATION.get(image.getexif()[ExifTags.Base.Orientation])
    except Exception:  # the EXIF parser's errors share no base class
        return None


def to_upright_rgb(image: Image.Image) -> np.ndarray:
    """Decode ``image`` to uint8 RGB, ``(height, width, 3)``, applying its EXIF orientation."""
    check_size(*image.size)
    with _translate_pillow_errors():
        image.load()  # first, since some decoders apply the orientation and remove the tag
        if (operation := _get_exif_transpose(image)) is not None:
            image = image.transpose(operation)
        if image.mode.startswith("I"):  # 16-bit grayscale, which convert() would clip to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_image(source: Path | bytes, reduction: int = 1) -> np.ndarray:
    """Decode an image to upright uint8 RGB. The array is read-only, which saves a copy.

    Args:
        source: A file's path or content.
        reduction: A downscaling factor from ``list_jpeg_reductions``.

    Raises:
        MediaDecodeError: ``source`` is missing, corrupt, too large, or not a single image.
    """
    with open_image(source) as image:
        if reduction > 1:
            image.draft(None, (image.width // reduction, image.height // reduction))
        return to_upright_rgb(image)


def list_jpeg_reductions(source: Path | bytes, min_short_side: int) -> list[int]:
    """Return the JPEG decoder's downscaling factors that keep ``min_short_side`` pixels."""
    with suppress(MediaDecodeError), open_image(source) as image:
        if image.format in ("JPEG", "MPO"):
            return [factor for factor in (8, 4, 2) if min(image.size) >= factor * min_short_side]
    return []


def require_image(path: Path) -> np.ndarray:
    """Call ``read_image``, and raise a ``UserError`` that names ``path`` if it fails."""
    try:
        return read_image(path)
    except MediaDecodeError as error:
        raise UserError(f"{path} cannot be read: {error}") from None


def is_underexposed(image: np.ndarray) -> bool:
    """Return whether the mean level of ``image`` is under ``MIN_MEAN_LEVEL``."""
    return bool(image[::16, ::16].mean() < MIN_MEAN_LEVEL)
