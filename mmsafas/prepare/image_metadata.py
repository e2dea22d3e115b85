"""Encoding of an image's exact pixels without its metadata.

Pillow and OpenCV can only drop a JPEG's metadata by recompressing it, which alters the
texture that reveals attacks. The segments that contain pixel data are therefore copied
instead.
"""

import re
from contextlib import suppress

import numpy as np

from mmsafas.faces.crop import encode_crop
from mmsafas.formats.metadata import CropRule
from mmsafas.media.images import MediaDecodeError, read_image

_JPEG_START, _JPEG_END, _PNG_START = b"\xff\xd8", b"\xff\xd9", b"\x89PNG\r\n\x1a\n"
# Entropy-coded data contains 0xFF only before a zero or a restart marker.
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_START_OF_SCAN = 0xDA
#: The frame headers and coding tables, by marker.
_JPEG_PIXEL_MARKERS = {*range(0xC0, 0xD0), 0xDB, 0xDC, 0xDD}
#: JFIF without a thumbnail, and Adobe's segment. Both are of fixed size and give the color space.
_JPEG_COLOR_SEGMENTS = (b"\xff\xe0\x00\x10JFIF\x00", b"\xff\xee\x00\x0eAdobe")
_PNG_PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"}


def encode_without_metadata(image: np.ndarray, original: bytes = b"") -> tuple[str, bytes]:
    """Return a suffix and a file without metadata that decodes to exactly ``image``.

    Args:
        image: A uint8 RGB array of shape (H, W, 3).
        original: The file that ``image`` was decoded from, if it is unchanged. Its compressed
            pixels are kept unless they depend on its metadata, such as an orientation tag.
    """
    for signature, suffix, strip_metadata in (
        (_JPEG_START, ".jpg", _strip_jpeg_metadata),
        (_PNG_START, ".png", _strip_png_metadata),
    ):
        if original.startswith(signature):
            stripped = strip_metadata(original)
            with suppress(MediaDecodeError):
                if stripped == original or np.array_equal(read_image(stripped), image):
                    return suffix, stripped
    return ".png", encode_crop(CropRule(lossless=True), image)


def _strip_jpeg_metadata(data: bytes) -> bytes:
    """Keep the pixel segments of the first image, dropping any appended preview or video too."""
    segments, offset = [], len(_JPEG_START)
    while (marker := _JPEG_MARKER.search(data, offset)) and marker[0] != _JPEG_END:
        start, code = marker.start(), marker[0][1]
        offset = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if code == _START_OF_SCAN:
            following = _JPEG_MARKER.search(data, offset)
            offset = following.start() if following else len(data)
        is_pixel_data = code == _START_OF_SCAN or code in _JPEG_PIXEL_MARKERS
        if is_pixel_data or data.startswith(_JPEG_COLOR_SEGMENTS, start):
            segments.append(data[start:offset])
    return b"".join([_JPEG_START, *segments, _JPEG_END])


def _strip_png_metadata(data: bytes) -> bytes:
    chunks, offset, chunk_type = [], len(_PNG_START), b""
    while offset < len(data) and chunk_type != b"IEND":
        end = offset + 12 + int.from_bytes(data[offset : offset + 4])
        if (chunk_type := data[offset + 4 : offset + 8]) in _PNG_PIXEL_CHUNKS:
            chunks.append(data[offset:end])
        offset = end
    return b"".join([_PNG_START, *chunks])
