import json
import shutil
import sys

import numpy as np
import pytest
import torch

from mmsafas import engine
from mmsafas.errors import UserError
from mmsafas.formats.manifest import read_manifest
from mmsafas.formats.metadata import CropRule
from mmsafas.media.images import read_image
from mmsafas.prepare.domain import prepare_domain
from tests.support import (
    MMSAFAS,
    draw_moving_face,
    draw_portrait,
    kill_when,
    load_tiny_config,
    require_shared_data,
    run,
    write_image,
    write_video,
)


def read_domain_files(directory):
    files = [directory / "manifest.csv", *directory.glob("crops/*/*")]
    return {path.relative_to(directory): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    source = tmp_path_factory.mktemp("videos")
    for n in range(8):
        write_video(source / ("live", "spoof")[n % 2] / f"clip {n}.avi", draw_moving_face(n, 41))
    return source


@pytest.fixture(scope="module")
def prepared_domain(videos, tmp_path_factory):
    return prepare_domain(
        "folder", videos, tmp_path_factory.mktemp("prepared"), workers=1
    ).directory


def test_prepare_default_step_crops_every_fifth_frame_and_keeps_sources(videos, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in videos.rglob("*")}
    audit = prepare_domain("folder", videos, tmp_path, CropRule(max_frames=3), workers=1)
    assert set(read_manifest(tmp_path).frames) == {"000000.jpg 000005.jpg 000010.jpg"}
    assert (audit.crop_count, audit.failures, audit.warnings) == (24, {}, [])
    assert read_image(tmp_path / "contact_sheet.jpg").shape == (2 * 134, 12 * 112, 3)
    assert before == {path: path.stat().st_mtime_ns for path in videos.rglob("*")}


def test_prepare_killed_with_two_workers_resumes_to_same_output(videos, prepared_domain, tmp_path):
    command = [*MMSAFAS, "prepare", "folder", videos, "--out", tmp_path, "--workers", 2]
    kill_when(command, lambda: len(list(tmp_path.glob("crops/*/*"))) > 30)
    assert not (tmp_path / "manifest.csv").exists()
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write('["live/clip 6.avi", "half a li')
    prepare_domain("folder", videos, tmp_path, workers=2)
    assert read_domain_files(tmp_path) == read_domain_files(prepared_domain)


def test_prepare_second_run_extracts_only_changed_samples(videos, prepared_domain, tmp_path):
    source, output_directory = (
        shutil.copytree(videos, tmp_path / "moved"),
        shutil.copytree(prepared_domain, tmp_path / "out"),
    )
    write_video(source / "live/clip 0.avi", draw_moving_face(0, 6))
    next(output_directory.glob("crops/*/clip_1-*")).unlink()
    before = {path: path.stat().st_mtime_ns for path in output_directory.glob("crops/*/*")}
    prepare_domain("folder", source, output_directory, workers=1)
    crops = list(output_directory.glob("crops/*/*"))
    assert {p.name[:6] for p in crops if before.get(p) != p.stat().st_mtime_ns} == {
        "clip_0",
        "clip_1",
    }
    assert len(crops) == 7 * (9 + 5) + 2 + 2


def test_prepare_and_train_with_mixed_crop_rules_raise(videos, prepared_domain, tmp_path):
    output_directory, rule = (
        shutil.copytree(prepared_domain, tmp_path / "out"),
        CropRule(margin=0.2, max_frames=1),
    )
    with pytest.raises(UserError, match=r"prepared with margin 0\.0"):
        prepare_domain("folder", videos, output_directory, rule)
    write_image(tmp_path / "other/live/a.png", draw_portrait())
    with pytest.raises(UserError, match="prepared with source"):
        prepare_domain("folder", tmp_path / "other", output_directory)
    assert read_domain_files(output_directory) == read_domain_files(prepared_domain)
    prepare_domain("folder", videos, output_directory, rule, overwrite=True, workers=1)
    assert len(list(output_directory.glob("crops/*/*"))) == 8 + 8
    shutil.copytree(prepared_domain, tmp_path / "no_margin")
    with pytest.raises(UserError, match=r"detector and margin .*0\.2"):
        engine.train(load_tiny_config(tmp_path, tmp_path / "run", sources=["out", "no_margin"]))


def test_prepare_into_directory_with_other_files_raises(videos, tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UserError, match="contains other files"):
        prepare_domain("folder", videos, tmp_path, overwrite=True)
    with pytest.raises(UserError, match="contains the source"):
        prepare_domain("folder", videos, videos)


def test_prepare_failed_samples_appear_in_report_and_metrics(
    cli, root, videos, prepared_domain, tmp_path
):
    source = shutil.copytree(videos, tmp_path / "source")
    write_video(source / "live/black.avi", [np.zeros((120, 160, 3), np.uint8)] * 6)
    video_bytes = (source / "live/clip 0.avi").read_bytes()
    (source / "spoof/half.avi").write_bytes(video_bytes[: len(video_bytes) // 2])
    (source / "spoof/empty.mp4").touch()
    (source / "spoof/text.jpg").write_text("hello")
    shutil.copytree(root / "sim_o", tmp_path / "root/a")
    shutil.copytree(prepared_domain, tmp_path / "root/b")
    report = cli("prepare", "folder", source, "--out", tmp_path / "root/b", "--workers", 1).out
    for line in (
        "black.avi: no face found",
        "half.avi: the video is cut short",
        "empty.mp4: the file is empty",
        "text.jpg: not an image",
    ):
        assert line in report
    assert len(list(tmp_path.glob("root/b/crops/*/*"))) == 8 * (9 + 5)
    result = engine.train(load_tiny_config(tmp_path / "root", tmp_path / "run", target="b"))
    assert (result["failed_live"], result["failed_attacks"], result["num_live"]) == (1, 3, 4)


def test_prepare_list_with_outside_paths_writes_only_domain_and_reports_shared_subjects(
    cli, tmp_path
):
    outside = write_image(tmp_path / "elsewhere/a.png", draw_portrait(side=40))
    listing = write_image(tmp_path / "list/b.png", draw_portrait(side=40)).with_name("list.csv")
    listing.write_text(
        "path,label,split,subject,attack_type\n../elsewhere/a.png,live,train,Ann,\n"
        f"{outside},live,train,../../x,\nb.png,spoof,test,ann,../../y\n../../../gone.png,live,,,"
    )
    before = set(tmp_path.rglob("*"))
    result = cli("prepare", "csv", listing, "--cropped", "--out", tmp_path / "out")
    assert "subjects in more than one split: Ann (test, train)" in result.err
    assert "gone.png: no such file" in result.out
    assert all(path.is_relative_to(tmp_path / "out") for path in set(tmp_path.rglob("*")) - before)
    assert {path.read_bytes() for path in tmp_path.glob("out/crops/*/*")} == {outside.read_bytes()}
    outside.unlink()
    assert prepare_domain("csv", listing, tmp_path / "out", cropped=True).crop_count == 3


def test_prepare_safas_crops_with_missing_video_warns_of_count(tmp_path):
    crop = write_image(tmp_path / "crop.jpg", draw_portrait(side=24))
    clips = [f"NM_{n}" for n in range(1, 9)] + [f"HR_{n}" for n in range(1, 5)]
    for split, subject_count in (("train", 20), ("test", 30)):
        for subject, clip in ((p + 1, c) for p in range(subject_count) for c in clips):
            label = "live" if clip in ("NM_1", "NM_2", "HR_1") else "spoof"
            directory = tmp_path / f"FAS/CASIA/preposess/casia_{split}_{label}_{subject}_{clip}"
            directory.mkdir(parents=True)
            shutil.copy(crop, directory / "crop_0000.jpg")
    shutil.rmtree(directory)
    (directory.with_name("casia_train_live_1_NM_1") / "crop_0000.jpg").unlink()
    write_image(
        tmp_path / "FAS/OULU/preposess/oulu_train_live_1_1_01_1/crop_0000.jpg",
        draw_portrait(side=24),
    )
    with pytest.raises(UserError, match="several data sets, casia_fasd, oulu_npu"):
        prepare_domain("safas", tmp_path / "FAS", tmp_path / "root/all")
    audit = prepare_domain("safas", tmp_path / "FAS", tmp_path / "root/casia_fasd", workers=1)
    assert audit.warnings == ["test, spoof: expected 270 samples, found 269"]
    assert list(audit.failures.values()) == ["the folder holds no image"]


def test_prepare_raw_ocim_trees_gives_trainable_root(cli, tmp_path):
    replay = (
        "real/client00{}_session01_webcam_authenticate_adverse_1",
        "attack/hand/attack_print_client00{}_session01_highdef_photo_adverse",
    )
    msu = (
        "real/real_client00{}_android_SD_scene01.mp4",
        "attack/attack_client00{}_laptop_SD_ipad_video_scene01.mov",
    )
    data_sets = {  # the live and the attack name, frame size, codec, stored rotation
        "oulu_npu": (
            ("Train_files/1_1_0{}_1.avi", "Train_files/1_1_0{}_2.avi"),
            (1080, 1920),
            "MJPG",
            0,
        ),
        "casia_fasd": (("train_release/{}/1.avi", "train_release/{}/3.avi"), (480, 640), "XVID", 0),
        "replay_attack": ([f"train/{name}.mov" for name in replay], (320, 240), "jpeg", 0),
        "msu_mfsd": ([f"scene01/{name}" for name in msu], (720, 480), "mp4v", 180),
    }
    for layout, (names, size, codec, rotation_degrees) in data_sets.items():
        for subject, name in ((subject, name) for subject in (2, 3) for name in names):
            path = tmp_path / "raw" / layout / name.format(subject)
            write_video(path, draw_moving_face(subject, 6, size), codec, rotation_degrees)
        output_directory = tmp_path / "root" / layout
        output = cli(
            "prepare", layout, tmp_path / "raw" / layout, "--out", output_directory, "--margin", 0.1
        )
        assert "4 clips, 8 crops, 0 failed" in output.out and "expected" in output.err
    splits = {"source_splits": ["train", "test"]}
    result = engine.train(load_tiny_config(tmp_path / "root", tmp_path / "run", splits))
    assert (result["target"], result["simulated"]) == ("msu_mfsd", False)
    assert torch.load(tmp_path / "run/final.pth")["mmsafas"]["crop_rule"]["margin"] == 0.1


@pytest.mark.parametrize("detector", ["mtcnn", "yunet"])
def test_prepare_real_videos_with_small_faces_gives_trainable_root(tmp_path, yunet, detector):
    for n, video in enumerate(sorted(require_shared_data("videos").glob("*.mkv"))):
        (tmp_path / ("live", "spoof")[n % 2]).mkdir(exist_ok=True)
        (tmp_path / ("live", "spoof")[n % 2] / video.name).symlink_to(video)
    weights = yunet if detector == "yunet" else None
    audit = prepare_domain(
        "folder", tmp_path, tmp_path / "root/a", CropRule(detector), yunet=weights, workers=1
    )
    assert not audit.failures and audit.crop_count >= 165
    assert (
        json.loads((audit.directory / "domain.json").read_text())["crop_rule"]["detector"]
        == detector
    )
    assert (
        engine.train(load_tiny_config(tmp_path / "root", tmp_path / "run", sources=["a"]))["val"][
            "num_live"
        ]
        == 1
    )


@pytest.mark.parametrize("detector", ["mtcnn", "yunet"])
def test_prepare_valid_source_prints_no_warning(request, videos, tmp_path, detector):
    weights = str(request.getfixturevalue("yunet")) if detector == "yunet" else None
    script = (
        "from mmsafas.formats.metadata import CropRule\n"
        "from mmsafas.prepare.domain import prepare_domain\n"
        f"prepare_domain('folder', {str(videos)!r}, 'out', CropRule({detector!r}), "
        f"yunet={weights!r}, workers=1)"
    )
    output = run("sh", "-c", '"$@" 2>&1', "-", sys.executable, "-c", script, cwd=tmp_path)
    assert "Cropping" in output and "warn" not in output.lower()
