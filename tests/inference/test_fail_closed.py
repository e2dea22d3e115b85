"""Valid files are scored, and no other input is live, even for a model that accepts any score."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.media import encode_photo, encode_video
from mmsafas.deploy import FASInferencer
from mmsafas.errors import UserError
from mmsafas.faces.detection import load_detector
from mmsafas.faces.search import find_faces
from mmsafas.inference.backends.bundle import Bundle
from mmsafas.media.images import read_image
from tests.support import REPOSITORY, compose_frame, draw_portrait, run

SIZE = (320, 240)
FRAME, NO_FACE = compose_frame((draw_portrait(0, 220), 30, 10), size=SIZE), compose_frame(size=SIZE)
CROP = draw_portrait(0, 220)[44:187, 53:167]


@pytest.fixture(scope="module")
def permissive_bundle(bundle, tmp_path_factory):
    directory, original = tmp_path_factory.mktemp("permissive") / "bundle", Bundle(bundle)
    original.save(replace(original.metadata, threshold=1e-9), directory)
    return directory


@pytest.fixture(params=["mtcnn", "yunet"])
def options(request):
    weights = {"yunet": request.getfixturevalue("yunet")} if request.param == "yunet" else {}
    return {"detector": request.param, **weights}


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).write_bytes(data)
    return directory


def test_infer_common_file_formats_match_array_result(cli, permissive_bundle, options, tmp_path):
    sideways, tag = np.rot90(FRAME), Image.Exif()
    tag[0x0112] = 6
    files = {
        "phone.heic": encode_photo(FRAME, "HEIF", quality=90),
        "turned.heic": encode_photo(sideways, "HEIF", quality=90, exif=tag.tobytes()),
        "turned.avif": encode_photo(sideways, "AVIF", quality=90, exif=tag),
        "windows.jfif": encode_photo(FRAME, "JPEG", quality=95),
        "no_extension": encode_photo(FRAME, "JPEG", quality=95),
        "photo.mp4": encode_photo(FRAME, "PNG"),
        **{f"untagged{n}.png": encode_photo(np.rot90(FRAME, n), "PNG") for n in (1, 2, 3)},
        "camcorder.MTS": encode_video([FRAME] * 3, "mpegts"),
        "trimmed.mp4": encode_video([NO_FACE] * 6 + [FRAME] * 3, times=range(-6, 3)),
        os.fsdecode(b"vid\xe9o.mp4"): encode_video([FRAME] * 3),
    }
    (tmp_path / "notes.txt").write_text("not media")
    flags = [f"--{key}={value}" for key, value in options.items()]
    lines = cli(
        "infer", permissive_bundle, write_files(tmp_path, files), "--json", *flags
    ).out.splitlines()
    (expected,) = FASInferencer(permissive_bundle, **options)(FRAME)
    assert len(lines) == len(files)
    for result in map(json.loads, lines):
        name = result["input"].rpartition("/")[2]
        assert (result["decision"], result["faces"], result["coverage"]) == ("live", 1, 1), name
        assert result["box"] == pytest.approx(expected["box"], abs=8), name
        assert result["turned"] == (90 * int(name[8]) if "untagged" in name else 0)


def test_inferencer_unusable_input_is_never_live(permissive_bundle, options):
    jpeg = encode_photo(FRAME, "JPEG")
    unusable = [
        cv2.GaussianBlur(FRAME, (0, 0), 4.5),
        FRAME // 16,
        FRAME[:, 130:],
        encode_video([FRAME] * 2 + [NO_FACE] * 3),
        jpeg[: len(jpeg) // 2],
    ]
    results = FASInferencer(permissive_bundle, **options)(unusable)
    assert all(r["decision"] != "live" and r["live_score"] is None and r["reason"] for r in results)


def test_infer_poor_crop_is_rejected_unless_gate_is_disabled(cli, permissive_bundle, tmp_path):
    crops = [CROP * 0, CROP | 255, cv2.GaussianBlur(CROP, (0, 0), 5), CROP // 25, CROP[::4, ::4]]
    write_files(tmp_path, {f"{n}.png": encode_photo(crop, "PNG") for n, crop in enumerate(crops)})
    lines = cli("infer", permissive_bundle, tmp_path, "--cropped").out.splitlines()
    for line, word in zip(lines, ("dark", "bright", "blurred", "dark", "small"), strict=False):
        assert line.startswith("low_quality") and f"too {word}" in line
    lines = cli(
        "infer", permissive_bundle, tmp_path, "--cropped", "--no-quality-gate"
    ).out.splitlines()
    assert [line.split()[0] for line in lines[:-1]] == ["live"] * 5


def test_inferencer_clip_with_two_faces_reports_largest(permissive_bundle, options, tmp_path):
    small, large = (draw_portrait(0, 130), 0, 50), (draw_portrait(2, 230), 170, 5)
    alone, joined, swapped = (
        compose_frame(*faces, size=(400, 240)) for faces in ([small], [small, large], [large])
    )
    clips = ([alone] + [joined] * 5, [alone] + [swapped] * 5, [alone] * 4 + [joined] * 2)
    inferencer = FASInferencer(permissive_bundle, **options)
    joined_result, swapped_result, late_result = inferencer(
        map(encode_video, clips), out_dir=tmp_path
    )
    assert (joined_result["faces"], joined_result["frames_seen"], joined_result["coverage"]) == (
        2,
        6,
        5 / 6,
    )
    assert joined_result["box"][0] > 170 and swapped_result["box"][0] > 170
    assert late_result["decision"] == "no_face" and "another face" in late_result["reason"]
    left, top, _, bottom = swapped_result["box"]
    assert (
        np.ptp(read_image(tmp_path / swapped_result["drawing"])[top + 9 : bottom, left], 0).max()
        < 60
    )


def test_infer_missing_decoder_is_named_and_jpeg_succeeds(permissive_bundle, tmp_path):
    files = {
        "a.jpg": encode_photo(CROP, "JPEG"),
        "b.heic": encode_photo(CROP, "HEIF"),
        "c.mp4": encode_video([FRAME]),
    }
    script = "import sys; sys.modules.update(av=None, pillow_heif=None, torch=None)\n"
    script += "from mmsafas.cli import main; main()"
    arguments = ["infer", permissive_bundle, write_files(tmp_path, files), "--cropped"]
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    jpeg, heic, video, _ = process.stdout.splitlines()
    assert process.returncode == 1
    assert jpeg.startswith("live") and "needs pillow-heif" in heic and "needs av" in video


def test_inferencer_context_model_uses_background_and_rejects_crops(wide_bundle, yunet):
    inferencer, other = FASInferencer(wide_bundle, yunet=yunet), FRAME.copy()
    other[:, 215:] = 255
    expected, changed = inferencer([FRAME, other])
    assert inferencer.detector_name == "yunet" and expected["live_score"] != changed["live_score"]
    with pytest.raises(UserError, match="surroundings"):
        inferencer(CROP, cropped=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"threshold": -1}, "-1"),
        ({"threshold": "0.5"}, "0.5"),
        ({"checksums": {}}, "no checksums"),
        ({"checksums": {"model.onnx": "0" * 64}}, "does not match"),
    ],
)
def test_infer_corrupt_bundle_metadata_fails(cli, bundle, tmp_path, change, message):
    metadata = shutil.copytree(bundle, tmp_path / "copy") / "card.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | change))
    assert message in cli("infer", metadata.parent, "a.jpg", fails=True)


def test_bundle_save_format_1_adds_checksums(cli, bundle, tmp_path):
    format1_bundle = Bundle(REPOSITORY / "tests/formats/format1/bundle")
    format1_bundle.save(format1_bundle.metadata, tmp_path / "new")
    assert list(Bundle(tmp_path / "new").metadata.checksums) == ["model.onnx"]
    shutil.copy(bundle / "model.onnx", tmp_path / "new")
    assert "model.onnx does not match" in cli("infer", tmp_path / "new", "a.jpg", fails=True)


@pytest.mark.parametrize("model_fixture", ["bundle", "checkpoint"])
def test_inferencer_eight_threads_match_one_thread(request, model_fixture, options):
    inferencer = FASInferencer(request.getfixturevalue(model_fixture), **options)
    images = [compose_frame((draw_portrait(n % 3, 220), 6 * n, 10), size=SIZE) for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(inferencer, images)) == list(map(inferencer, images))


FORK_SCRIPT = """
import os, signal, sys
import numpy as np
from mmsafas.deploy import FASInferencer
from mmsafas.errors import UserError

def decide(inferencer):
    return inferencer(np.zeros((99, 99, 3), np.uint8), cropped=True)[0]["live_score"]

inherited = FASInferencer(sys.argv[1], quality_gate=False)
expected = decide(inherited)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
try:
    decide(inherited)
except UserError as error:
    print(error)
assert abs(decide(FASInferencer(sys.argv[1], quality_gate=False)) - expected) < 1e-6
"""


@pytest.mark.parametrize("model_fixture", ["bundle", "checkpoint"])
def test_inferencer_after_fork_raises_and_new_one_works(request, model_fixture):
    model, threads = request.getfixturevalue(model_fixture), {"OMP_NUM_THREADS": "2"}
    assert "before a fork" in run(
        sys.executable, "-c", FORK_SCRIPT, model, env=os.environ | threads
    )


def test_find_faces_large_image_is_searched_in_tiles(options, monkeypatch):
    detector, sizes = load_detector(*options.values()), []
    detect = detector.detect
    monkeypatch.setattr(
        detector,
        "detect",
        lambda image, *rest: sizes.append(image.size // 3) or detect(image, *rest),
    )
    # The face is too small for the first searches, and lies where two tiles overlap.
    (box,) = find_faces(detector, compose_frame((draw_portrait(0, 56), 565, 300), size=(1200, 700)))
    assert 565 < box.left < box.right < 621 and max(sizes) <= 640 * 640


def test_inferencer_fuzzed_inputs_do_not_crash(permissive_bundle):
    out = run(
        sys.executable, "-m", "benchmarks.fuzz", permissive_bundle, "--cases", 300, cwd=REPOSITORY
    )
    outcomes = json.loads(out.splitlines()[-2])
    assert (
        sum(outcomes.values()) == 300 and min(outcomes["error"], outcomes["bundle rejected"]) > 20
    )
