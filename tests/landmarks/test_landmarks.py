"""Landmark fitting and prediction on rotated synthetic faces with known points."""

import json

import cv2
import numpy as np
import pytest

from mmsafas.cli import main
from mmsafas.deploy import FASInferencer
from mmsafas.errors import UserError
from mmsafas.faces.crop import Box
from mmsafas.faces.detection import load_detector
from mmsafas.faces.search import find_faces
from mmsafas.landmarks import Cascade
from mmsafas.landmarks.annotations import read_pts
from tests.support import draw_portrait, write_image, write_video

GRID = 192 + 384 * np.array([[x, y] for y in (-0.06, 0.06, 0.18) for x in (-0.11, 0, 0.11)])


def draw_annotated_face(seed, degrees):
    matrix = cv2.getRotationMatrix2D((192, 192), degrees, 1)
    image = cv2.warpAffine(draw_portrait(seed), matrix, (384, 384), borderMode=cv2.BORDER_REPLICATE)
    return image, GRID @ matrix[:, :2].T + matrix[:, 2]


def add_mask(image):
    image = image.copy()
    image[240:330, 100:290] = (120, 180, 230)
    return image


def write_pts(path, rows):
    lines = [" ".join(map(str, row)) for row in rows]
    path.write_text("\n".join(["version: 1", f"n_points: {len(rows)}", "{", *lines, "}"]))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("landmarks")
    for seed in range(24):
        image, points = draw_annotated_face(seed, degrees=seed - 12)
        points[seed % 9] = (np.nan, -1)[seed % 2] if seed < 4 else points[seed % 9]
        rows = [[*point, 1] for point in points] if seed == 5 else points
        write_pts(write_image(directory / f"{seed}.png", image).with_suffix(".pts"), rows)
    main(
        [
            "landmarks",
            "fit",
            str(directory),
            "--out",
            str(directory / "model.npz"),
            "--samples",
            "500",
        ]
    )
    return directory / "model.npz"


def test_cascade_unseen_faces_locates_points_and_detects_mask(model):
    cascade, untrained = Cascade.load(model), Cascade.load(model)
    untrained.stages.clear()
    errors, visibility = [], []
    for seed, degrees in zip(range(100, 108), (-10, 10) * 4, strict=True):
        image, points = draw_annotated_face(seed, degrees)
        box = find_faces(load_detector("mtcnn"), image)[0]
        errors.append(
            [
                np.linalg.norm(c.predict(image, box)[0] - points, axis=1).mean()
                for c in (cascade, untrained)
            ]
        )
        visibility.append(
            [cascade.predict(variant, box)[1] for variant in (image, add_mask(image))]
        )
    fitted, mean_shape = np.mean(errors, axis=0)
    unmasked, masked = np.mean(visibility, axis=0)
    assert fitted < mean_shape / 2
    assert unmasked.min() > 0.7 and masked[:3].min() > 0.7 and masked[6:].max() < 0.5
    assert cascade.predict(image, Box(-500, -500, -400, -400))[0].shape == (9, 2)


def test_cli_masked_face_is_drawn_red_and_rejected(cli, model, finished, tmp_path):
    image_paths = [
        write_image(tmp_path / f"{n}.png", image)
        for n, image in enumerate((draw_portrait(100), add_mask(draw_portrait(100))))
    ]
    prediction = json.loads(
        cli("landmarks", "predict", model, image_paths[1], "--out", tmp_path, "--json").out
    )
    x, y = np.round(prediction["points"][7]).astype(int)
    blue, _, red = cv2.imread(prediction["drawing"])[y, x]
    assert red > 150 > blue
    options = ("--landmarks", model, "--max-occlusion", 0.2, "--json")
    unmasked, masked = map(
        json.loads, cli("infer", finished / "final.pth", *image_paths, *options).out.splitlines()
    )
    assert unmasked["occlusion"] == 0 and unmasked["decision"] in ("live", "spoof")
    assert (masked["decision"], masked["live_score"]) == ("no_face", None)
    assert masked["occlusion"] == prediction["occlusion"] and "covered" in masked["reason"]


def test_inferencer_video_occlusion_is_mean_over_scored_frames(finished, tmp_path):
    video = write_video(tmp_path / "a.avi", [draw_portrait(100)] * 40)
    fractions = [0.1, 0.5] * 8
    inferencer = FASInferencer(finished / "final.pth", occlusion=lambda *_: fractions.pop())
    (result,) = inferencer(video)
    assert result["frames_scored"] == 16 and result["occlusion"] == pytest.approx(0.3)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_pts_any_line_ending_gives_same_points(tmp_path, newline):
    (tmp_path / "a.pts").write_text("n_points: 3\n{\n1 2\n3 4\n5 6\n}\n", newline=newline)
    assert read_pts(tmp_path / "a.pts")[0].tolist() == [[1, 2], [3, 4], [5, 6]]


def test_landmarks_invalid_input_reports_error(cli, tmp_path):
    fit_command = ("landmarks", "fit", tmp_path, "--out", tmp_path / "model.npz")
    write_pts(write_image(tmp_path / "a.png", draw_portrait()).with_suffix(".pts"), GRID)
    assert "too few samples to fit: 1 annotated" in cli(*fit_command, fails=True)
    write_pts(write_image(tmp_path / "b.png", draw_portrait()).with_suffix(".pts"), GRID[:5])
    assert "point counts differ" in cli(*fit_command, fails=True)
    write_pts(tmp_path / "b.pts", [[1, 2], [3, "x"], [5, 6]])
    with pytest.raises(UserError, match="line 5"):
        read_pts(tmp_path / "b.pts")
    np.savez(tmp_path / "pickled.npz", format=np.array([{}]))
    assert "not a model" in cli(
        "landmarks", "predict", tmp_path / "pickled.npz", "a.png", fails=True
    )
