"""The layout ``folder``, on trees as users organize their images and videos."""

import os
import random

import pytest
from PIL import Image

from mmsafas.errors import UserError
from mmsafas.formats.manifest import read_manifest
from mmsafas.media.images import read_image
from mmsafas.prepare.domain import prepare_domain
from mmsafas.prepare.layouts import index_samples
from tests.support import compose_frame, draw_moving_face, draw_portrait, write_image, write_video


def create_files(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def describe_sample(sample):
    values = (sample.split, sample.subject, sample.attack_type)
    label = "live" if sample.is_live else "spoof"
    return " ".join(
        [label, *(value or "-" for value in values), "clip" if sample.frames else "file"]
    )


# For each directory: its samples' label, split, subject, attack type, and file or clip.
TREES = {
    "attack types": {
        "live": "live - - - file",
        "spoof": "spoof - - - file",
        "spoof/print": "spoof - - print file",
        "spoof/REPLAY": "spoof - - replay file",
        "spoof/3D Mask": "spoof - - 3d mask file",
        "spoof/video_replay": "spoof - - video_replay file",
        "spoof/Screen recording": "spoof - - screen recording file",
        "spoof/ipad/images": "spoof - - ipad file",
    },
    "types beside live": {
        "Real Photos": "live - - - file",
        "print_attack": "spoof - - print_attack file",
        "Replay": "spoof - - replay file",
    },
    "splits above and below": {
        "My data/Train/real": "live train - - file",
        "My data/validation/fake/print": "spoof dev - print file",
        "My data/fake/test": "spoof test - - file",
        "My data/fake/replay/val": "spoof dev - replay file",
        "My data/FASD_evaluation/real": "live test - - file",
        "My data/test_live": "live test - - file",
    },
    "subjects above": {
        "set/alice/live": "live - alice - file",
        "set/alice/spoof/print": "spoof - alice print file",
        "set/07/replay": "spoof - 07 replay file",
        "set/camera2/live": "live - - - file",
    },
    "recordings": {
        "live/clip_1": "live - - - clip",
        "live/alice/take2/frames": "live - alice - clip",
        "test/spoof/print/video3": "spoof test - print clip",
        "spoof/person2/rec1": "spoof - person2 - clip",
    },
    "data set name is not a label": {
        "Replay-Attack/0_live": "live - - - file",
        "Replay-Attack/1_spoof": "spoof - - - file",
        "Replay-Attack/enroll": None,
        "live_or_spoof": None,
    },
}


@pytest.mark.parametrize("name", TREES)
def test_folder_layout_unambiguous_names_determine_samples(tmp_path, name):
    create_files(tmp_path, *(f"{directory}/{n}.jpg" for directory in TREES[name] for n in (1, 2)))
    tree, samples = index_samples("folder", tmp_path)
    assert {s.columns["folder"]: describe_sample(s) for s in samples} == {
        directory: description for directory, description in TREES[name].items() if description
    }
    assert not any("--subfolders" in warning for warning in tree.warnings)


def test_folder_layout_subject_directories_give_subjects(tmp_path):
    expected = {
        "live/Alice": "live - Alice - file",
        "live/carol": "live - carol - file",
        "live/outdoor": "live - - - file",
        "live/phone": "live - - - file",
        "spoof/alice": "spoof - alice - file",
        "spoof/bob": "spoof - bob - file",
        "spoof/alice/hologram": "spoof - alice hologram file",
        "spoof/print/dave": "spoof - dave print file",
        "spoof/wax/alice": "spoof - alice wax file",
    }
    create_files(
        tmp_path, *(f"{directory}/IMG_{n}.JPG" for directory in expected for n in (2031, 2032))
    )
    tree, samples = index_samples("folder", tmp_path)
    assert {s.columns["folder"]: describe_sample(s) for s in samples} == expected
    assert len(samples) == 2 * len(expected) and not tree.warnings


def test_folder_layout_frame_names_give_clips_and_recordings(tmp_path):
    stems = ("live/x7/frame_", "live/a_frame", "live/mixed/a_frame", "live/mixed/b_frame")
    create_files(tmp_path, *(f"{stem}{n}.png" for stem in stems for n in (9, 10)))
    *images, clip = index_samples("folder", tmp_path)[1]
    assert clip.frames == ("live/x7/frame_9.png", "live/x7/frame_10.png")
    recordings = [image.columns["recording"] for image in images]
    assert recordings == ["live/a"] * 2 + ["live/mixed/a"] * 2 + ["live/mixed/b"] * 2


def test_folder_layout_ambiguous_names_use_similarity_and_warn(cli, tmp_path):
    source = tmp_path / "source"
    for n, frame in enumerate(draw_moving_face(0, 3)):
        write_image(source / f"live/001/{n}.png", frame)
        write_image(source / f"spoof/xyz/{n}.png", draw_portrait(n, 32))
    list_output = cli("prepare", "folder", source, "--list")
    report = cli("prepare", "folder", source, "--cropped", "--out", tmp_path / "out")
    assert list_output.out.splitlines()[1:3] == [
        "live/001,live,,,none",
        "spoof/xyz/0.png,spoof,,,xyz",
    ]
    for text in (
        list_output.err,
        report.out + report.err,
        (tmp_path / "out/audit.txt").read_text(),
    ):
        assert "LABEL/RECORDING: the stills are one clip, in live/001" in text
        assert "LABEL/ATTACK_TYPE: each file is a sample, in spoof/xyz" in text
        assert "live/001 could be photos or frames" in text and "--subfolders" in text
    for subfolders, expected in {
        "recordings": {"live - - - clip", "spoof - - - clip"},
        "people": {"live - 001 - file", "spoof - xyz - file"},
        "attack-types": {"live - - - file", "spoof - - xyz file"},
    }.items():
        tree, samples = index_samples("folder", source, subfolders=subfolders)
        assert set(map(describe_sample, samples)) == expected and not tree.warnings
    with pytest.raises(UserError, match="for the layout folder"):
        index_samples("oulu_npu", source, subfolders="people")


def test_folder_layout_unknown_word_with_flat_live_directory_is_attack_type(tmp_path):
    for n, frame in enumerate(draw_moving_face(0, 2)):
        for directory in ("live", "spoof/papier"):
            write_image(tmp_path / f"{directory}/{n}.png", frame)
    tree, samples = index_samples("folder", tmp_path)
    assert list(map(describe_sample, samples[2:])) == ["spoof - - papier file"] * 2
    assert "spoof/papier could be photos or frames" in tree.warnings[0]


def test_folder_layout_ambiguous_subject_or_attack_type_warns(tmp_path):
    create_files(tmp_path, "live/alice/a.mp4", "spoof/dave/a.mp4")
    (warning,) = index_samples("folder", tmp_path)[0].warnings
    assert "spoof/dave could be named for people or for attack types" in warning


def test_folder_layout_links_are_followed_or_reported(tmp_path):
    source = tmp_path / "source"
    create_files(tmp_path, "source/all/a.mp4", "elsewhere/b.mp4", "source/spoof/c.mp4")
    links = {"live": "all", "spoof/print": "../../elsewhere", "spoof/replay": "print"}
    for link, target in (
        links | {"spoof/up": "../..", "spoof/disk": "gone", "self": "self"}
    ).items():
        (source / link).symlink_to(target)
    tree, samples = index_samples("folder", source)
    expected = ["live/a.mp4", "spoof/c.mp4", "spoof/print/b.mp4", "spoof/replay/b.mp4"]
    assert [sample.path for sample in samples] == expected
    assert tree.skipped_files.keys() == {"all/a.mp4", "spoof/up", "spoof/disk", "self"}
    assert "spoof/print and spoof/replay are one folder" in tree.warnings[0]


def test_folder_layout_second_link_adds_no_duplicate_samples(tmp_path):
    create_files(tmp_path, "live/2026-05-01/a.mp4", "spoof/b.mp4")
    (tmp_path / "live/images").symlink_to("2026-05-01")
    tree, samples = index_samples("folder", tmp_path)
    assert [sample.path for sample in samples] == ["live/2026-05-01/a.mp4", "spoof/b.mp4"]
    assert tree.skipped_files == {
        "live/images/a.mp4": "the same as live/2026-05-01/a.mp4, by a link"
    }


def test_prepare_misleading_suffixes_are_decoded_by_content(tmp_path):
    live, frames = tmp_path / "source/live", draw_moving_face(0, 6, (96, 64))
    video, image = write_video(live / "plain.avi", frames), Image.fromarray(frames[0])
    images = {"a.avif": "AVIF", "b.JFIF": "JPEG", "c.mpo": "MPO", "d.gif": "GIF", "e": "JPEG"}
    images |= {"f.txt": "PNG", "g.mp4": "JPEG", "h.2024": "PNG", os.fsdecode(b"\xe9/i.jpg"): "JPEG"}
    for name, image_format in images.items():
        (live / name).parent.mkdir(exist_ok=True)
        image.save(live / name, image_format)
    image.save(live / "moving.gif", save_all=True, append_images=map(Image.fromarray, frames[1:]))
    for name in ("j.MTS", "k", "l.jpg"):
        (live / name).write_bytes(video.read_bytes())
    (live / "notes.txt").write_text("filmed on Monday")
    audit = prepare_domain("folder", live.parent, tmp_path / "a", cropped=True)
    assert (audit.failures, audit.skipped_files, audit.crop_count) == ({}, {}, len(images) + 5 * 2)
    clips = read_manifest(tmp_path / "a")
    assert {read_image(tmp_path / clips.list_crop_paths(n)[0]).shape for n in range(14)} == {
        (64, 96, 3)
    }


@pytest.mark.parametrize("seed", range(25))
def test_prepare_random_tree_uses_or_reports_every_media_file(tmp_path, seed):
    rng, source = random.Random(seed), tmp_path / "source"
    image = write_image(source / "live/sure.png", draw_portrait(side=16)).read_bytes()
    label = rng.choice(["Live", "real", "spoof", "Fake"])
    directory_names = [
        label,
        label,
        "print",
        "test",
        "alice",
        "clip1",
        "007",
        "frames",
        ".old",
        "a, b",
    ]
    stems = ["1", "2", "frame_1", "a_frame2", "IMG_0001", "été", ".hidden"]
    suffixes = [".jpg", ".PNG", ".jfif", ".gif", ".avif", ".mpo", ".MTS", ".mp4", "", ".dat"]
    paths = set()
    for n in range(30):
        parts = rng.choices(directory_names, k=rng.randrange(4))
        directory = source.joinpath(*parts)
        if parts and not directory.exists() and rng.random() < 0.3:
            directory.parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / f"outside{n}").mkdir()
            directory.symlink_to(tmp_path / f"outside{n}")
        directory.mkdir(parents=True, exist_ok=True)
        for stem in rng.sample(stems, 2):
            paths.add(path := directory / (stem + rng.choice(suffixes)))
            path.write_bytes(image)
    subfolders = rng.choice([None, None, "recordings", "people"])
    audit = prepare_domain(
        "folder", source, tmp_path / "out", cropped=True, subfolders=subfolders, workers=1
    )
    sampled = [
        path
        for sample in index_samples("folder", source, None, subfolders)[1]
        for path in sample.files
    ]
    assert audit.crop_count == len(sampled) == len(set(sampled))
    report = (tmp_path / "out/audit.txt").read_text()
    for path in (path.relative_to(source) for path in paths):
        is_reported = any(f"\n  {part}: " in report for part in (path, *path.parents))
        assert is_reported != (str(path) in sampled), path


def test_prepare_celeba_spoof_box_file_selects_face(tmp_path):
    image = compose_frame((draw_portrait(0, 380), 0, 50), (draw_portrait(1, 140), 480, 100))
    boxes = {"small": "180 58 25 43 0.99\n", "wall": "175 160 35 42 0.9", "empty": "", "none": None}
    for name, box in boxes.items():
        path = write_image(tmp_path / f"source/Data/train/1/live/{name}.png", image)
        if box is not None:
            path.with_name(f"{name}_BB.txt").write_text(box)

    def prepare_crop_shapes():
        prepare_domain("celeba_spoof", tmp_path / "source", tmp_path / "out", workers=1)
        clips = read_manifest(tmp_path / "out")
        crops = (read_image(tmp_path / clips.list_crop_paths(n)[0]) for n in range(len(clips)))
        return {key[18:-4]: crop.shape[:2] for key, crop in zip(clips.key, crops, strict=True)}

    shapes = prepare_crop_shapes()
    assert max(shapes["small"]) < 140 < min(shapes["none"]) and shapes["empty"] == shapes["none"]
    assert shapes["wall"] == (90, 100)
    path.with_name("none_BB.txt").write_text(boxes["small"])
    assert prepare_crop_shapes()["none"] == shapes["small"]
