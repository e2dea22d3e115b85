import json

import cv2
import numpy as np
import pytest

from benchmarks.media import encode_video
from mmsafas.media.encoding import encode_jpeg
from tests.inference.mock_faces import draw_frame
from tests.support import build_color_inferencer, compose_frame, draw_portrait, write_image


@pytest.mark.parametrize(
    ("faces", "decision", "score"),
    [
        ([(0.95, 10), (0.25, 100, 50)], "multiple_faces", 0.25),
        ([(0.95, 10), (0.95, 75, 30), (0.45, 120, 19)], "multiple_faces", 0.45),
        ([(0.95, 10), (None, 100, 50)], "multiple_faces", 0.01),  # an attack that fails the gate
        ([(0.95, 10), (0.6, 100, 20)], "live", 0.6),  # a live face that fails the gate
        ([(0.95, 10), (0.01, 100, 15)], "live", 0.95),  # under a third as wide
        ([(0.25, 10), (0.95, 100, 50)], "spoof", 0.25),
    ],
)
def test_inferencer_several_faces_gives_lowest_score(mock_inferencer, faces, decision, score):
    frame = draw_frame(*faces)
    for result in mock_inferencer([frame, encode_video([frame] * 3)]):
        assert (result["decision"], result["faces"]) == (decision, len(faces))
        assert result["live_score"] == pytest.approx(score) and result["box"][0] < 15


@pytest.mark.parametrize("detector", ["mtcnn", "yunet"])
@pytest.mark.parametrize("side", [180, 300])
def test_inferencer_attack_a_third_as_wide_is_detected(
    wide_bundle, monkeypatch, request, detector, side
):
    if detector == "yunet":
        monkeypatch.setenv("MMSAFAS_YUNET", str(request.getfixturevalue("yunet")))
    else:
        monkeypatch.delenv("MMSAFAS_YUNET", raising=False)
        monkeypatch.setattr("mmsafas.faces.detection._fetch_from_hub", lambda: None)
    inferencer = build_color_inferencer(wide_bundle, monkeypatch)
    live = cv2.add(draw_portrait(0, side), (30, 0, -30, 0))
    attack = cv2.add(draw_portrait(0, side // 3), (-20, 0, 30, 0))
    frame = compose_frame((live, 20, 60), (attack, 480, 200))
    alone, beside = inferencer([encode_jpeg(compose_frame((live, 20, 60))), encode_jpeg(frame)])
    assert (alone["decision"], beside["decision"], beside["faces"]) == ("live", "multiple_faces", 2)


def test_inferencer_clip_with_second_live_face_of_equal_size_is_live(mock_inferencer):
    frames = [draw_frame((0.95, 10, 56), (0.95, 90, 52 + 8 * (n % 2))) for n in range(8)]
    (result,) = mock_inferencer(encode_video(frames))
    assert (result["decision"], result["coverage"]) == ("live", 1)


def test_inferencer_too_many_faces_is_error(mock_inferencer):
    row = draw_frame(*((0.95, left, 20) for left in range(70, 390, 40)), size=(400, 40))
    crowd = np.vstack([draw_frame((0.95, 10), size=(400, 96)), *[row] * 4])
    over, under = mock_inferencer([crowd, crowd[:-40]])
    assert (over["decision"], under["decision"], under["faces"]) == ("error", "live", 25)
    assert "33 faces, past the limit of 32" in over["reason"]


def test_evaluate_attack_beside_live_face_is_not_accepted(
    cli, mock_inferencer, monkeypatch, bundle, tmp_path
):
    monkeypatch.setattr(
        "mmsafas.inference.inferencer.load_network", lambda *_: mock_inferencer.network
    )
    write_image(tmp_path / "live/a.png", draw_frame((0.95, 10), (0.6, 100, 30)))
    write_image(tmp_path / "spoof/b.png", frame := draw_frame((0.95, 10), (0.25, 100, 30)))
    (tmp_path / "spoof/c.mp4").write_bytes(encode_video([frame] * 3))
    metrics = json.loads(cli("evaluate", bundle, tmp_path, "--json").out)
    assert (metrics["apcer"], metrics["bpcer"], metrics["num_attacks"]) == (0, 0, 2)
