"""Stored images contain the pixels that the views need, and no other data of the source file."""

import io
import json
import shutil

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from mmsafas.augmentation.scenes import sample_scene_views
from mmsafas.faces.context import ContextImage, crop_context_image
from mmsafas.faces.crop import Box
from mmsafas.faces.views import make_evaluation_view
from mmsafas.formats.manifest import read_manifest
from mmsafas.formats.metadata import FaceView
from mmsafas.media.images import read_image
from mmsafas.prepare.context_frames import ContextSampler
from mmsafas.prepare.domain import prepare_domain
from tests.support import REPOSITORY, compose_frame, draw_portrait, write_image

SECRET = b"secret-serial-0042"
IMAGE = Image.fromarray(compose_frame((draw_portrait(0, 160), 50, 20), size=(256, 200)))


def encode_image(image, image_format, orientation=1, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = SECRET.decode()
    image.save(file, image_format, exif=exif.tobytes(), **options)
    return file.getvalue()


def create_image_files():
    pillow_heif.register_heif_opener()
    text, tags = PngImagePlugin.PngInfo(), dict(comment=SECRET, xmp=SECRET)
    text.add_text("Comment", SECRET.decode())
    return {
        "baseline.jpg": encode_image(IMAGE, "JPEG", restart_marker_rows=1, **tags),
        "progressive.jpg": encode_image(IMAGE, "JPEG", progressive=True, **tags),
        "motion.jpg": encode_image(IMAGE, "JPEG") + SECRET,
        "preview.jpg": encode_image(IMAGE, "MPO", save_all=True, append_images=[IMAGE]),
        "cmyk.jpg": encode_image(IMAGE.convert("CMYK"), "JPEG"),
        "rotated.jpg": encode_image(IMAGE.rotate(90, expand=True), "JPEG", orientation=6),
        "text.png": encode_image(IMAGE, "PNG", pnginfo=text) + SECRET,
        "tagged.webp": encode_image(IMAGE, "WEBP"),
        "tagged.heic": encode_image(IMAGE, "HEIF"),
    }


@pytest.mark.parametrize("cropped", [False, True])
def test_prepare_stores_exact_upright_pixels_without_metadata(tmp_path, cropped):
    files = create_image_files()
    (tmp_path / "source/live").mkdir(parents=True)
    for name, data in files.items():
        assert SECRET in data
        (tmp_path / "source/live" / name).write_bytes(data)
    directory = prepare_domain(
        "folder", tmp_path / "source", tmp_path / "a", cropped=cropped, workers=1
    ).directory
    assert not [path for path in directory.rglob("*.*") if SECRET in path.read_bytes()]
    clips = read_manifest(directory)
    for row, name in enumerate(sorted(files)):
        path = tmp_path / (
            clips.list_crop_paths(row)[0] if cropped else clips.list_context_frames(row)[0].path
        )
        np.testing.assert_array_equal(read_image(path), read_image(files[name]))
        if name.endswith(".jpg") and name != "rotated.jpg":
            assert path.suffix == ".jpg" and path.read_bytes().count(b"\xff\xd8") == 1


def test_prepare_small_face_stores_only_its_context(tmp_path):
    write_image(tmp_path / "source/live/a.jpg", compose_frame((draw_portrait(0, 120), 300, 200)))
    prepare_domain("folder", tmp_path / "source", tmp_path / "a")
    (context,) = read_manifest(tmp_path / "a").list_context_frames(0)
    assert (
        max(read_image(tmp_path / context.path).shape) < 4.8 * Box(*context.box).area ** 0.5 < 400
    )


def test_context_sampler_trimmed_image_gives_same_views_as_full_frame():
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 256, (480, 640, 3), np.uint8)
    views = [FaceView(32, context=context) for context in (1.0, 2.7, 4.0)]
    for seed in range(100):
        width, height = rng.uniform(20, 140) * rng.uniform(0.8, 1.2, 2)
        left, top = rng.uniform(-10, (650 - width, 490 - height))
        face, sampler = Box(left, top, left + width, top + height), ContextSampler()
        sampler.add_frame(0, noise, face)
        expected, stored = (
            [make_evaluation_view(view, None, context_image) for view in views]
            + sample_scene_views(views, None, context_image, np.random.default_rng(seed))
            for context_image in (crop_context_image(noise, face), sampler.selected[0][1])
        )
        np.testing.assert_array_equal(stored, expected)


def test_prepare_again_sanitizes_format_2_domain_without_its_sources(tmp_path):
    directory = shutil.copytree(REPOSITORY / "tests/formats/format2/data/door", tmp_path / "door")
    clips = read_manifest(directory)
    (tagged,), (oversized,) = clips.list_context_frames(0), clips.list_context_frames(1)
    data = (tmp_path / tagged.path).read_bytes()
    comment = b"\xff\xfe" + (len(SECRET) + 2).to_bytes(2) + SECRET
    (tmp_path / tagged.path).write_bytes(data[:2] + comment + data[2:])
    padded = np.pad(read_image(tmp_path / oversized.path), ((0, 0), (0, 900), (0, 0)))
    write_image(tmp_path / oversized.path, padded)

    def read_views():
        frames = (read_manifest(directory).list_context_frames(row)[0] for row in range(len(clips)))
        stored = [
            ContextImage(read_image(tmp_path / frame.path), Box(*frame.box)) for frame in frames
        ]
        views = [make_evaluation_view(FaceView(32, context=4.0), None, image) for image in stored]
        return views, stored[1].image.shape[1]

    expected, _ = read_views()
    metadata = json.loads((directory / "domain.json").read_text())
    (directory / "domain.json").write_text(
        json.dumps(metadata | {"source": str(tmp_path), "layout": "csv"})
    )
    (tmp_path / "list.csv").write_text("path,label\n" + "".join(f"{k},live\n" for k in clips.key))
    prepare_domain("csv", tmp_path / "list.csv", directory)
    views, width = read_views()
    np.testing.assert_array_equal(views, expected)
    assert not [path for path in directory.rglob("*.*") if SECRET in path.read_bytes()]
    assert width < padded.shape[1] and len(list(directory.glob("crops/*/*"))) == 2 * len(clips)
