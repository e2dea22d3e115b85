import json

import numpy as np
import pytest

from mmsafas.faces.context import crop_context_image
from mmsafas.faces.crop import Box
from mmsafas.faces.detection import load_detector
from mmsafas.faces.tracking import FaceTracker
from mmsafas.formats.manifest import read_manifest
from mmsafas.formats.metadata import CropRule
from mmsafas.media.images import read_image
from mmsafas.media.video import read_video
from mmsafas.prepare.context_frames import ContextSampler
from mmsafas.prepare.domain import prepare_domain
from mmsafas.prepare.synth import synthesize_corpus
from tests.support import (
    compose_frame,
    draw_moving_face,
    draw_portrait,
    encode_image_variants,
    write_image,
    write_video,
)


def read_context_frames(domain):
    clips = read_manifest(domain)
    assert clips.has_context.tolist() == [
        bool(clips.list_context_frames(n)) for n in range(len(clips))
    ]
    return {key: clips.list_context_frames(row) for row, key in enumerate(clips.key)}


def read_image_files(domain):
    return {path.name: path.read_bytes() for path in domain.glob("crops/*/*")}


def test_prepare_single_image_stores_same_context_as_inference(tmp_path):
    small, source = (
        compose_frame((draw_portrait(0, 160), 50, 40), size=(320, 240)),
        tmp_path / "source",
    )
    write_image(source / "live/plain.jpg", small)
    write_image(
        source / "live/large.jpg",
        compose_frame((draw_portrait(1, 500), 900, 300), size=(1920, 1080)),
    )
    for quarter_turns in (1, 2):  # without an orientation tag
        write_image(source / f"live/rotated{quarter_turns}.jpg", np.rot90(small, quarter_turns))
    for variant, (data, _) in encode_image_variants(small).items():
        (source / f"live/{variant}.jpg").write_bytes(data)
    prepare_domain("folder", source, tmp_path / "a", workers=1)
    stored = read_context_frames(tmp_path / "a")
    assert len(stored) == 9
    for key, (context,) in stored.items():
        frame = read_image(source / key)
        image, box = crop_context_image(*FaceTracker(load_detector("mtcnn")).track_face(frame))
        np.testing.assert_array_equal(read_image(tmp_path / context.path), image)
        assert context.box == tuple(box) and (tmp_path / context.crop_path).is_file()
    copy = tmp_path / stored["live/plain.jpg"][0].path
    assert copy.read_bytes() == (source / "live/plain.jpg").read_bytes()
    assert stored["live/exif.jpg"][0].path.endswith(".png")


def test_prepare_video_stores_spaced_context_images_and_same_crops(cli, tmp_path):
    video = write_video(tmp_path / "source/live/a.avi", draw_moving_face(0, 20))
    options = ("prepare", "folder", tmp_path / "source", "--every", 1, "--lossless", "--out")
    cli(*options, tmp_path / "context")
    cli(*options, tmp_path / "no_context", "--no-surroundings")
    (stored,), frames = read_context_frames(tmp_path / "context").values(), dict(read_video(video))
    assert [context.frame for context in stored] == [0, 4, 8, 12, 16]
    for context in stored:
        np.testing.assert_array_equal(read_image(tmp_path / context.path), frames[context.frame])
        left, top, right, bottom = map(int, context.box)
        crop = read_image(tmp_path / context.crop_path)
        np.testing.assert_array_equal(crop, frames[context.frame][top:bottom, left:right])
    assert read_context_frames(tmp_path / "no_context") == {"live/a.avi": []}
    crop_files = read_image_files(tmp_path / "no_context")
    assert (
        len(crop_files) == 20
        and crop_files.items() < read_image_files(tmp_path / "context").items()
    )


def test_context_sampler_any_clip_length_selects_evenly():
    sampler, frame = ContextSampler(), np.zeros((4, 4, 3), np.uint8)
    for last in range(300):
        sampler.add_frame(last, frame, Box(0, 0, 4, 4))
        frame_numbers = [number for number, _ in sampler.selected]
        (step,) = set(np.diff(frame_numbers)) or {1}
        assert (
            min(5, last + 1) <= len(frame_numbers) <= 8
            and frame_numbers[0] == 0
            and last - frame_numbers[-1] < step
        )


def test_prepare_format_1_domain_adds_context_images_and_keeps_crops(tmp_path):
    names = ("kept.avi", "gone.avi", "frames")
    for name in names[:2]:
        write_video(tmp_path / name, draw_moving_face(0, 6))
    write_image(tmp_path / "frames/1.png", draw_moving_face(1, 1)[0])
    listing, directory = tmp_path / "list.csv", tmp_path / "a"
    listing.write_text("path,label\n" + "".join(f"{name},live\n" for name in names))
    prepare_domain("csv", listing, directory, surroundings=False)
    journal = [
        json.loads(line)[:5] for line in (directory / "journal.jsonl").read_text().splitlines()
    ]
    (directory / "journal.jsonl").write_text("".join(json.dumps(line) + "\n" for line in journal))
    (tmp_path / "gone.avi").unlink()
    (tmp_path / "frames/1.png").unlink()
    crops = {path: path.stat().st_mtime_ns for path in directory.glob("crops/*/*")}
    assert prepare_domain("csv", listing, directory).crop_count == len(crops) == 5
    assert crops == {path: path.stat().st_mtime_ns for path in crops}
    stored = read_context_frames(directory)
    assert [len(stored[name]) for name in names] == [2, 0, 0]

    expected_files = read_image_files(directory)
    (tmp_path / stored["kept.avi"][0].path).unlink()
    prepare_domain("csv", listing, directory)
    assert read_image_files(directory) == expected_files


def test_prepare_adding_context_images_keeps_clips_without_source(tmp_path):
    source, directory = tmp_path / "source", tmp_path / "a"
    for name in ("live/kept.avi", "live/moved.avi", "spoof/print/gone.avi"):
        write_video(source / name, draw_moving_face(0, 6))
    prepare_domain("folder", source, directory, surroundings=False)
    (source / "spoof/print/gone.avi").unlink()
    (source / "live/moved.avi").rename(source / "spoof/moved.avi")
    next(directory.glob("crops/*/gone-*5.jpg")).unlink()
    for _ in range(2):
        (warning,) = prepare_domain("folder", source, directory).warnings
        clips = read_manifest(directory)
        assert clips.key.tolist() == ["live/kept.avi", "spoof/moved.avi", "spoof/print/gone.avi"]
        assert clips.has_context.tolist() == [True, True, False] and "gone.avi" in warning
        assert (clips.attack_type[2], clips.frames[2]) == ("print", "000000.jpg")
        assert (tmp_path / clips.list_crop_paths(2)[0]).is_file()


def test_context_images_are_absent_if_cropped_and_equal_crops_if_simulated(tmp_path):
    write_image(tmp_path / "source/live/a.png", draw_portrait(side=40))
    prepare_domain("folder", tmp_path / "source", tmp_path / "a", CropRule(), cropped=True)
    assert read_context_frames(tmp_path / "a") == {"live/a.png": []}
    synthesize_corpus(tmp_path, subjects=2, takes=1, frames=1, workers=1)
    for (context,) in read_context_frames(tmp_path / "sim_c").values():
        height, width, _ = read_image(tmp_path / context.path).shape
        assert context.path == context.crop_path
        assert np.divide(context.box, (width, height) * 2) == pytest.approx(
            [1 / 8] * 2 + [7 / 8] * 2
        )
