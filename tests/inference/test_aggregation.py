"""The decision rules of a clip, on scores alone."""

import math
import random

import pytest

from mmsafas.faces.crop import Box
from mmsafas.inference.aggregation import FrameResult, aggregate_scores
from mmsafas.inference.preprocessing import FrameSample

PRIMARY, LARGER, FAR = Box(0, 0, 100, 130), Box(300, 0, 440, 180), Box(500, 300, 600, 430)
#: Each letter stands for one frame.
FRAME_TYPES = {
    "L": dict(faces=[PRIMARY], score=0.95),
    "d": dict(faces=[PRIMARY], score=0.4),  # just under the threshold
    "A": dict(faces=[PRIMARY], score=0.01),
    "n": dict(faces=[PRIMARY], score=math.nan),
    "b": dict(faces=[PRIMARY], rejection_reason="too blurred"),
    "J": dict(faces=[LARGER, PRIMARY], score=0.9, other_scores=[0.95]),  # a larger face has joined
    "B": dict(faces=[PRIMARY, FAR], score=0.95, other_scores=[0.9]),  # a live second face
    "r": dict(
        faces=[PRIMARY, FAR], score=0.95, other_scores=[0.4]
    ),  # a second face just under the threshold
    "R": dict(faces=[PRIMARY, FAR], score=0.95, other_scores=[0.01]),  # a replay beside the face
    "N": dict(faces=[PRIMARY, FAR], score=0.95, other_scores=[math.nan]),
    "F": dict(faces=[FAR], score=0.9),
    ".": {},
}


def aggregate_letters(letters, seconds=0.1, threshold=0.5):
    results = []
    for index, letter in enumerate(letters):
        fields = FRAME_TYPES[letter].copy()
        scores = fields.pop("score", None), fields.pop("other_scores", ())
        results.append(FrameResult(FrameSample(index, seconds, **fields), *scores))
    return aggregate_scores(results, threshold)


@pytest.mark.parametrize(
    ("letters", "decision"),
    [
        ("", "no_face"),
        ("L", "live"),
        ("A", "spoof"),
        ("b", "low_quality"),
        ("L...............", "no_face"),
        ("LLLLLLLL........", "no_face"),
        ("..LLLLLL.LLLLLb.", "live"),
        ("LLLLLLLLbbbbbbbb", "low_quality"),
        ("LLLLLLLALLLLLLLL", "live"),
        ("LLLLLLdddLLLLLLL", "live"),
        ("LLLLLLLLLLLLLLAA", "spoof"),
        ("LLLLLA.bALLLLLLL", "spoof"),
        ("LLLLLLLLLLLLLLLn", "error"),
        ("LJJJJJJJJJJJJJJJ", "live"),
        ("AAJJJJJJJJJJJJJJ", "spoof"),
        ("LLLLLLLLLLLLJJJJ", "no_face"),
        ("LLLLLLLLFFFFFFFF", "no_face"),
        ("r", "multiple_faces"),
        ("N", "error"),
        ("LLLLLLLRLLLLLLLL", "live"),
        ("LLLLLLLrrLLLLLLL", "multiple_faces"),
        ("BBBBBBBrrBBBBBBB", "live"),
        ("BBBBBBBRRBBBBBBB", "multiple_faces"),
    ],
)
def test_aggregate_scores_frame_sequence_gives_expected_decision(letters, decision):
    prediction = aggregate_letters(letters)
    assert prediction.decision == decision
    assert (prediction.score is not None) == (decision in ("live", "spoof", "multiple_faces"))


def test_aggregate_scores_one_attack_frame_in_long_clip_is_spoof():
    prediction = aggregate_letters("LLLLLLLALLLLLLLL", seconds=25)
    assert (prediction.decision, prediction.sample.frame_index) == (
        "spoof",
        7,
    ) and "segment" in prediction.reason


def test_aggregate_scores_large_motion_between_distant_frames_keeps_track():
    assert aggregate_letters("LLLLLLLLFFFFFFFF", seconds=25).decision == "live"


def test_aggregate_scores_larger_face_enters_reports_it_and_its_coverage():
    prediction = aggregate_letters("L.JJJJJJ")
    assert (prediction.sample.faces[0], prediction.coverage) == (LARGER, 0.75)
    assert prediction.score == pytest.approx(0.9)


def test_aggregate_scores_any_threshold_gives_same_score():
    rng = random.Random(0)
    for _ in range(200):
        letters = rng.choices("LdABrR", (8, 2, 1, 2, 1, 1), k=rng.randint(1, 24))
        score, threshold = aggregate_letters(letters).score, rng.random()
        prediction = aggregate_letters(letters, threshold=threshold)
        assert (prediction.score, prediction.decision == "live") == (score, score >= threshold)
