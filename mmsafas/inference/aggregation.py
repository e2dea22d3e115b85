"""The last stage of inference: pure functions from frame scores to one prediction.

A single image is a clip of one frame.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from statistics import fmean, median, mode
from typing import Literal, NamedTuple

from mmsafas.faces.quality import DARK_FRAME_REASON
from mmsafas.faces.tracking import assign_track_ids
from mmsafas.inference.preprocessing import FrameSample

Decision = Literal["live", "spoof", "no_face", "low_quality", "error", "multiple_faces", "pending"]

#: One face must be the largest, and pass the quality gate, in this fraction of the frames.
MIN_COVERAGE = 0.6
#: A segment lasts this long, or has at least two frames and this fraction of all frames.
SEGMENT_SECONDS, SEGMENT_FRACTION = 0.9, 0.1
#: A frame is clearly an attack if the threshold's odds of live are this many times its own.
CLEAR_ATTACK_ODDS_RATIO = 4.0
MULTIPLE_FACES_REASON = "another face in the image is an attack"
NO_FACE_REASON = "no face found"
_SEGMENT_REASON = "a segment of the clip is an attack"
_NOT_FINITE_REASON = "the model's score is not finite"
_STAY_IN_VIEW = "stay in view, alone"


class FrameResult(NamedTuple):
    """The probabilities of live for a sample's ``views``, if it has any, and ``other_views``."""

    sample: FrameSample
    score: float | None = None
    other_scores: Sequence[float] = ()


class Prediction(NamedTuple):
    """The decision on one input. ``sample`` is the frame that represents it."""

    decision: Decision
    score: float | None = None
    reason: str | None = None
    coverage: float = 0.0
    sample: FrameSample | None = None


#: A probability of live, and the frame that it comes from.
type FaceScore = tuple[float, FrameSample]


def add_primary_scores(
    results: Iterable[FrameResult], scores: Iterable[float]
) -> list[FrameResult]:
    """Return copies of ``results``. Those whose sample has ``views`` take ``scores``, in order."""
    remaining = iter(scores)
    return [r._replace(score=next(remaining)) if r.sample.views else r for r in results]


def aggregate_scores(results: Sequence[FrameResult], threshold: float) -> Prediction:
    """Decide on a clip by all of its faces and segments.

    Args:
        results: The clip's frames, in order of time.
        threshold: The decision is ``live`` if the score is at least this.

    Returns:
        A prediction whose score is the lowest of all faces' scores. The score does not depend on
        ``threshold``, so it can be used to calibrate one.
    """
    if results and results[-1].sample.error:
        return Prediction("error", reason=results[-1].sample.error)
    frame_count = len(results)
    primary, other_tracks = _split_tracks(results)
    coverage = len(_list_primary_scores(primary)) / max(1, frame_count)
    primary_samples = [result.sample for result in primary]
    if reason := _get_track_failure_reason([r.sample for r in results], primary_samples):
        return Prediction("no_face", None, reason, coverage, _get_middle(primary_samples))
    prediction = _decide_by_mean(primary, threshold, coverage)
    if prediction.score is None:
        return prediction
    if not all(math.isfinite(s) for r in results for s in (r.score or 0, *r.other_scores)):
        return prediction._replace(decision="error", score=None, reason=_NOT_FINITE_REASON)

    # The segment rules ignore tracks, and frames without a score do not interrupt a segment.
    other_scores = [(min(r.other_scores), r.sample) for r in results if r.other_scores]
    primary_bounds = compute_segment_bounds(_list_primary_scores(results), frame_count)
    other_bounds = compute_segment_bounds(other_scores, frame_count) + [
        (fmean(score for score, _ in track), track[0][1])
        for track in other_tracks
        # A face in half of the frames qualifies too, which covers a single image.
        if 2 * len(track) >= frame_count or any(_find_segments([s for _, s in track], frame_count))
    ]
    prediction = _apply_bounds(prediction, primary_bounds, threshold, "spoof", _SEGMENT_REASON)
    return _apply_bounds(
        prediction, other_bounds, threshold, "multiple_faces", MULTIPLE_FACES_REASON
    )


def average_scores(results: Sequence[FrameResult], threshold: float) -> Prediction:
    """Decide by the mean score, as the test loop does. Each of ``results`` has a face."""
    if not results or results[-1].sample.error:
        return aggregate_scores(results, threshold)
    return _decide_by_mean(results, threshold, len(_list_primary_scores(results)) / len(results))


def compute_segment_bounds(scores: Sequence[FaceScore], frame_count: int) -> list[FaceScore]:
    """Return, for each segment of ``scores``, the threshold above which it is clearly an attack."""
    segments = _find_segments([sample for _, sample in scores], frame_count)
    highest = (max(scores[segment], key=itemgetter(0)) for segment in segments)
    ratio = CLEAR_ATTACK_ODDS_RATIO
    return [(ratio * score / (1 + (ratio - 1) * score), sample) for score, sample in highest]


def _split_tracks(
    results: Sequence[FrameResult],
) -> tuple[list[FrameResult], list[list[FaceScore]]]:
    """Return the frames in which the dominant track is primary, and the other tracks' scores."""
    frames = (
        (r.sample.relative_faces[: 1 + len(r.other_scores)], r.sample.seconds) for r in results
    )
    primary_in, scores = defaultdict(list), defaultdict(list)
    for result, track_ids in zip(results, assign_track_ids(frames), strict=True):
        if track_ids:
            primary_in[track_ids[0]].append(result)
        for track_id, score in zip(track_ids, (result.score, *result.other_scores), strict=False):
            if score is not None:
                scores[track_id].append((score, result.sample))
    primary_id = max(sorted(primary_in), key=lambda track_id: len(primary_in[track_id]), default=0)
    return primary_in[primary_id], [scores[n] for n in sorted(scores) if n != primary_id]


def _list_primary_scores(results: Iterable[FrameResult]) -> list[FaceScore]:
    return [(result.score, result.sample) for result in results if result.score is not None]


def _get_middle(samples: Sequence[FrameSample]) -> FrameSample | None:
    return samples[len(samples) // 2] if samples else None


def _decide_by_mean(
    results: Sequence[FrameResult], threshold: float, coverage: float
) -> Prediction:
    """Under ``MIN_COVERAGE``, return ``low_quality`` with the most common rejection reason."""
    if coverage < MIN_COVERAGE:
        reason = mode(filter(None, (result.sample.rejection_reason for result in results)))
        rejected = [r.sample for r in results if r.sample.rejection_reason == reason]
        return Prediction("low_quality", None, reason, coverage, _get_middle(rejected))
    scores, samples = zip(*_list_primary_scores(results), strict=True)
    if not math.isfinite(score := fmean(scores)):
        return Prediction("error", None, _NOT_FINITE_REASON, coverage, _get_middle(samples))
    decision: Decision = "live" if score >= threshold else "spoof"
    return Prediction(decision, score, None, coverage, _get_middle(samples))


def _apply_bounds(
    prediction: Prediction,
    bounds: list[FaceScore],
    threshold: float,
    decision: Decision,
    reason: str,
) -> Prediction:
    """Lower the score to the lowest of ``bounds``. If that ends ``live``, return ``decision``."""
    if not bounds or prediction.score is None:
        return prediction
    bound, sample = min(bounds, key=itemgetter(0))
    if bound < threshold <= prediction.score:
        return Prediction(decision, bound, reason, prediction.coverage, sample)
    return prediction._replace(score=min(prediction.score, bound))


def _get_track_failure_reason(samples: list[FrameSample], primary: list[FrameSample]) -> str | None:
    """Return why the track in the frames ``primary`` does not represent the clip, or None."""
    missing_count = len(samples) - len(primary)
    is_dark = 2 * sum(sample.is_underexposed for sample in samples) > missing_count
    if not primary:
        return f"{NO_FACE_REASON}; {DARK_FRAME_REASON}" if is_dark else NO_FACE_REASON
    if (fraction := len(primary) / len(samples)) < MIN_COVERAGE:
        advice = "the other frames are too dark; add steady light" if is_dark else _STAY_IN_VIEW
        return f"one face is in front for only {fraction:.0%} of the clip; {advice}"
    median_area = median(sample.relative_faces[0].area for sample in primary)
    larger = {
        s for s in {*samples} - {*primary} if s.faces and s.relative_faces[0].area > median_area
    }
    if larger and any(larger.issuperset(samples[s]) for s in _find_segments(samples, len(samples))):
        return f"another face is larger for a segment of the clip; {_STAY_IN_VIEW}"
    return None


def _find_segments(samples: Sequence[FrameSample], frame_count: int) -> Iterator[slice]:
    """Yield the shortest segment that begins at each of ``samples``."""
    for start in range(len(samples)):
        seconds = 0.0
        for stop in range(start + 1, len(samples) + 1):
            seconds += samples[stop - 1].seconds
            if seconds >= SEGMENT_SECONDS or stop - start >= max(2, SEGMENT_FRACTION * frame_count):
                yield slice(start, stop)
                break
