import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks.media import encode_photo
from mmsafas.faces.crop import encode_crop
from mmsafas.formats.metadata import CropRule
from mmsafas.media.images import MediaDecodeError, read_image
from tests.support import draw_portrait, encode_image_variants

FACE = draw_portrait(side=96)[:, :80]


@pytest.mark.parametrize("variant", encode_image_variants(FACE))
def test_read_image_any_format_returns_upright_rgb(variant):
    data, expected = encode_image_variants(FACE)[variant]
    image = read_image(data)
    assert image.dtype == np.uint8 and image.shape == FACE.shape
    assert np.abs(image.astype(float) - expected).mean() < 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_mistyped_exif_tag_applies_orientation(orientation):
    def encode_jpeg(*entries):
        directory = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
        header = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries))
        return encode_photo(FACE, "JPEG", exif=header + directory + bytes(4))

    orientation_entry = (0x0112, 3, 1, bytes([orientation]))
    resolution_as_text = (0x011A, 2, 3, b"72")
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(encode_jpeg(orientation_entry))))
    assert np.array_equal(read_image(encode_jpeg(orientation_entry, resolution_as_text)), expected)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_read_image_oversized_header_raises():
    file = io.BytesIO()
    Image.fromarray(FACE).save(file, "PNG")
    for side in (12_000, 60_000):
        header = b"IHDR" + struct.pack(">II5B", side, side, 8, 2, 0, 0, 0)
        prefix = file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header))
        with pytest.raises(MediaDecodeError, match="past the limit"):
            read_image(prefix + file.getvalue()[33:])


@pytest.mark.parametrize("lossless", [False, True])
def test_read_image_truncated_file_raises(lossless):
    data = encode_crop(CropRule(lossless=lossless), FACE)
    with pytest.raises(MediaDecodeError, match="cut short"):
        read_image(data[: len(data) // 2])


def test_read_image_stored_crop_keeps_color_texture():
    noise = np.random.default_rng(0).integers(96, 160, (64, 64, 3), dtype=np.uint8)
    assert np.abs(read_image(encode_crop(CropRule(), noise)).astype(float) - noise).mean() < 1.6
    assert np.array_equal(read_image(encode_crop(CropRule(lossless=True), noise)), noise)
