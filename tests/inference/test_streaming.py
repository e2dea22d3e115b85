import json
import random
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from mmsafas.deploy import FASInferencer, LiveJudge
from tests.inference.mock_faces import SCORES, draw_frame
from tests.support import compose_frame, draw_portrait

SIZE = (400, 240)
SUBJECT, NO_FACE = (
    compose_frame((draw_portrait(0, 150), 0, 50), size=SIZE),
    compose_frame(size=SIZE),
)
LIVE, ATTACK, EMPTY = draw_frame((0.95, 10)), draw_frame((0.25, 10)), draw_frame()
#: A face that passes alone, at the position of ``LIVE``.
OTHER = draw_frame((0.6, 10))


def get_decisions(judge, frames, frame_rate=5, start=0):
    return [judge.update(f, start + n / frame_rate)["decision"] for n, f in enumerate(frames)]


def test_live_judge_new_track_is_pending_for_three_samples(bundle):
    inferencer = FASInferencer(bundle)
    judge, (image_result,) = LiveJudge(inferencer), inferencer(SUBJECT)
    results = [judge.update(np.roll(SUBJECT, 5 * n, axis=1), n / 10) for n in range(5)]
    assert [result["decision"] for result in results[:4]] == ["pending"] * 4
    assert [result["live_score"] is None for result in results] == [True] * 4 + [False]
    assert [result["frames_scored"] for result in results] == [1, 1, 2, 2, 3]
    assert results[-1].keys() == image_result.keys()
    lefts = [result["box"][0] - 5 * n for n, result in enumerate(results)]
    assert lefts == pytest.approx([image_result["box"][0]] * 5, abs=6)


@pytest.mark.parametrize("gap_frames", [0, 6])
@pytest.mark.parametrize("live_frames", [90, 93])
def test_live_judge_attack_after_live_subject_is_never_live(
    mock_inferencer, gap_frames, live_frames
):
    frames = [LIVE] * live_frames + [EMPTY] * gap_frames + [ATTACK] * 60
    decisions = get_decisions(LiveJudge(mock_inferencer), frames, 30)
    assert decisions[live_frames - 1] == "live" and decisions[-1] == "spoof"
    assert "live" not in decisions[live_frames:]


@pytest.mark.parametrize(
    ("frame", "decision"),
    [
        (EMPTY, "no_face"),
        (draw_frame((None, 10)), "low_quality"),
        (None, "error"),
        (draw_frame((0.95, 60)), "pending"),
        (ATTACK, "spoof"),
        (draw_frame((0.95, 10), (0.25, 100, 30)), "multiple_faces"),
    ],
)
def test_live_judge_interruption_requires_three_new_samples(mock_inferencer, frame, decision):
    decisions = get_decisions(LiveJudge(mock_inferencer), [LIVE] * 9 + [frame] + [LIVE] * 3)
    assert decisions[8:] == ["live", decision, "pending", "pending", "live"]


@pytest.mark.parametrize("start", [3, 0])
def test_live_judge_time_gap_or_clock_restart_clears_window(mock_inferencer, start):
    judge = LiveJudge(mock_inferencer)
    assert get_decisions(judge, [LIVE] * 8)[-1] == "live"
    assert get_decisions(judge, [OTHER] * 3, start=start) == ["pending", "pending", "live"]
    judge.reset()
    assert judge.update(LIVE, start + 0.6)["decision"] == "pending"


def test_live_judge_window_under_three_samples_stays_live(mock_inferencer):
    decisions = get_decisions(LiveJudge(mock_inferencer, window=0.3), [LIVE] * 30, 30)
    assert decisions == ["pending"] * 12 + ["live"] * 18


def test_live_judge_clear_attack_rejects_until_it_leaves_window(mock_inferencer):
    frames = [LIVE] * 4 + [draw_frame((0.01, 10))] * 2 + [LIVE] * 5
    decisions = get_decisions(LiveJudge(mock_inferencer), frames, 2)
    assert decisions == ["pending"] * 2 + ["live"] * 2 + ["spoof"] * 6 + ["live"]


def test_live_judge_second_live_face_of_equal_size_stays_live(mock_inferencer):
    frames = [draw_frame((0.95, 10, 56), (0.95, 90, 53 + 6 * (n % 2))) for n in range(8)]
    assert get_decisions(LiveJudge(mock_inferencer), frames) == ["pending"] * 2 + ["live"] * 6


def test_live_judge_frame_size_change_keeps_track(mock_inferencer):
    frames = [LIVE] * 3 + [LIVE.repeat(2, 0).repeat(2, 1)] * 2 + [LIVE]
    assert get_decisions(LiveJudge(mock_inferencer), frames)[2:] == ["live"] * 4


def test_live_judge_flickering_lamp_reason_names_light(mock_inferencer):
    judge = LiveJudge(mock_inferencer)
    results = [judge.update(LIVE // (1 + 9 * (n % 2)), n / 5) for n in range(8)]
    assert all("light" in (result["reason"] or "") for result in results[1:])


def generate_track(rng, left):
    """Return frames of one face with random scores, and whether each frame passes."""
    weights = [rng.random() ** 3 for _ in SCORES]
    scores = rng.choices(SCORES, weights, k=rng.randint(1, 12))
    return [draw_frame((score, left)) for score in scores], [score >= 0.5 for score in scores]


@pytest.mark.parametrize("seed", range(4))
def test_live_judge_random_history_never_makes_track_live(mock_inferencer, seed):
    """The track is live only in frames where it is live alone.

    If it replaced a face at the same position with no gap, no rule can tell the two apart until
    one of its frames fails. So in that case, the property holds from its first failing frame.
    """
    rng, live_count = random.Random(seed), 0
    for _ in range(25):
        history = [LIVE] * rng.randint(0, 12) + rng.choice([[LIVE], generate_track(rng, 10)[0]])
        boundary = rng.choice(["empty", "blur", "error", "pause", "jump", "none", "none"])
        separators = {"empty": [EMPTY], "blur": [draw_frame((None, 10))], "error": [None]}
        history += separators.get(boundary, [])
        frames, passes = generate_track(rng, 70 if boundary == "jump" else 10)
        judge, start = LiveJudge(mock_inferencer), len(history) / 5 + (boundary == "pause")
        get_decisions(judge, history)
        after_history = get_decisions(judge, frames, start=start)
        alone = get_decisions(LiveJudge(mock_inferencer), frames, start=start)
        for index, decision in enumerate(after_history):
            if decision == "live":
                live_count += 1
                is_indistinguishable = boundary == "none" and all(passes[: index + 1])
                assert passes[index] and (alone[index] == "live" or is_indistinguishable)
    assert live_count > 5


def test_infer_camera_decision_change_prints_result(cli, bundle, monkeypatch):
    frames = iter([SUBJECT] * 3 + [NO_FACE] * 2)

    def read_frame():
        if (frame := next(frames, None)) is None:
            raise KeyboardInterrupt
        return True, frame[..., ::-1].copy()

    camera, clock = Mock(read=read_frame), iter(np.arange(5) / 5)
    monkeypatch.setattr(cv2, "VideoCapture", {0: camera, 1: Mock(isOpened=lambda: False)}.get)
    monkeypatch.setattr("mmsafas.inference.camera._open_window", lambda: False)
    monkeypatch.setattr("mmsafas.inference.streaming.time", Mock(monotonic=clock.__next__))
    results = list(map(json.loads, cli("infer", bundle, "--camera", 0, "--json").out.splitlines()))
    (image_result,) = FASInferencer(bundle)(SUBJECT)
    changes = [(result["decision"], result["frame"]) for result in results]
    assert changes == [("pending", 0), (image_result["decision"], 2), ("no_face", 3)]
    assert results[1]["live_score"] == pytest.approx(image_result["live_score"])
    assert results[1]["input"] == "<camera 0>" and camera.release.called
    assert "camera 1 cannot be opened" in cli("infer", bundle, "--camera", 1, fails=True)
    assert "either some inputs or --camera" in cli("infer", bundle, fails=True)
