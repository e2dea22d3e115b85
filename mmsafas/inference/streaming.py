"""A running decision on live video."""

import math
import time
from collections import deque
from collections.abc import Sequence
from copy import replace
from itertools import accumulate
from typing import Any

from mmsafas.errors import UserError
from mmsafas.faces.crop import Box
from mmsafas.faces.search import rotate_image
from mmsafas.inference.aggregation import (
    MULTIPLE_FACES_REASON,
    FaceScore,
    FrameResult,
    Prediction,
    compute_segment_bounds,
)
from mmsafas.inference.inferencer import FASInferencer, Result
from mmsafas.inference.inputs import Input
from mmsafas.inference.preprocessing import FrameSample
from mmsafas.media.images import MediaDecodeError
from mmsafas.media.video import Frame

#: ``live`` requires this many consecutive samples that pass.
MIN_SAMPLES = 3
#: A track ends if its box in consecutive frames has a lower intersection over union.
MIN_TRACK_IOU = 0.5
#: A track ends if no frame arrives for this many seconds, or for two sampling intervals if longer.
MAX_GAP_SECONDS = 1.0

_INPUT_NAME = "<live>"
_PENDING_REASON = "hold still while more frames are scored"
_DARK_PENDING_REASON = "the last frames were too dark; keep the light steady"
_SLOW_PENDING_REASON = "the frames arrive too far apart; send them more often, or lower the rate"


class LiveJudge:
    """Takes one camera's frames as they arrive, and decides on the face that it tracks.

    The window holds scores of one uninterrupted track. A frame with no usable face, a jump of the
    box or a gap in time clears it. A frame is never ``live`` unless it was itself scored.

    Args:
        inferencer: Scores the frames. Each camera needs its own judge, but they may share this.
        window: The seconds of the track that the decision covers, up to 60.
        rate: The frames per second that are sampled into the window. The frames between are scored
            too while the decision is ``live``. Otherwise the face is only tracked in them.
        cropped: The frames are face crops already.

    Raises:
        UserError: ``window`` or ``rate`` is out of range.

    Example:
        >>> judge = LiveJudge(FASInferencer("bundle", channel_order="bgr"))
        >>> [judge.update(frame, index / 5)["decision"] for index, frame in enumerate(frames)]
        ['pending', 'pending', 'live']
    """

    _result: Result

    def __init__(
        self,
        inferencer: FASInferencer,
        window: float = 3.0,
        rate: float = 5.0,
        cropped: bool = False,
    ) -> None:
        if not 0 < window <= 60:
            raise UserError(f"window must be in (0, 60] seconds, got {window}")
        if not rate > 0:
            raise UserError(f"rate must be above 0 frames a second, got {rate}")
        self._inferencer, self._window, self._cropped = inferencer, window, cropped
        self._interval = 0.99 / rate  # a camera's clock is never exact
        self._max_gap = max(MAX_GAP_SECONDS, 2 / rate)
        # A constant, so that the length of a segment does not depend on previous frames.
        self._window_capacity = math.ceil(window * min(rate, 30))
        self.reset()

    def reset(self) -> None:
        """Discard all previous frames, as for the next subject."""
        self._frame_index, self._previous_time = -1, -math.inf
        self._end_track()

    def update(self, frame: Any, seconds: float | None = None) -> Result:
        """Process the next frame.

        Args:
            frame: An array in the inferencer's ``channel_order``, or a PIL image.
            seconds: When the frame was captured, on any clock. The default is now.

        Returns:
            The decision so far, with the keys of the inferencer's results. ``box`` is the face's in
            this frame. An invalid frame gives the decision ``error``, and raises nothing.
        """
        now = time.monotonic() if seconds is None else seconds
        if not now >= self._previous_time:  # the clock restarted, so this is another video
            self.reset()
        elif self._samples and now - self._previous_time > self._max_gap:
            self._end_track(_SLOW_PENDING_REASON)
        self._frame_index, self._previous_time = self._frame_index + 1, now
        try:
            (decoded,) = Input(
                _INPUT_NAME, (), frame, self._inferencer.channel_order
            ).sample_frames()
            is_due = now - self._sample_time >= self._interval
            if is_due or self._result["decision"] == "live" or self._has_lost_face(decoded):
                self._result = self._score_frame(decoded, now, is_due)
        except MediaDecodeError as error:
            self._end_track()
            failure = FrameResult(FrameSample(error=str(error)))
            return self._inferencer.postprocess(_INPUT_NAME, [failure], self._cropped)
        box = self._tracker and self._tracker.box
        return self._result | {"box": box and list(map(int, box)), "frame": self._frame_index}

    def _end_track(self, pending_reason: str = _PENDING_REASON) -> None:
        """Clear the window and the tracker, so that the next frame is searched in all rotations."""
        self._preprocessor = self._inferencer.create_preprocessor(self._cropped)
        self._tracker = self._preprocessor.tracker  # None for face crops
        self._samples: deque[tuple[float, FrameResult]] = deque()
        self._sample_time, self._pending_reason = -math.inf, pending_reason
        self._previous: FrameSample | None = None  # the last frame that was searched
        self._result = {"decision": "pending"}  # of that frame

    def _has_lost_face(self, frame: Frame) -> bool:
        """Move the tracker's box to ``frame``. Return True if the face is no longer near it."""
        if not (self._tracker and self._tracker.box):
            return False
        upright = rotate_image(frame.image, self._tracker.quarter_turns)
        return not self._tracker.redetect_face(upright, _is_continuous)

    def _score_frame(self, frame: Frame, now: float, is_due: bool) -> Result:
        """Search and score ``frame`` as a single image, and decide on it and the window."""
        previous, tracked_box = self._previous, self._tracker and self._tracker.box
        sample = self._preprocessor.preprocess_frame(frame._replace(seconds=self._interval))
        (scored,) = self._inferencer.forward([sample])
        result = self._inferencer.postprocess(_INPUT_NAME, [scored], self._cropped)
        self._previous = sample = replace(scored.sample, views=())  # the window keeps no pixels
        if not sample.faces:
            self._end_track(_DARK_PENDING_REASON if sample.is_underexposed else _PENDING_REASON)
        if result["live_score"] is None:
            self._samples.clear()
            self._sample_time = now
            return result
        if previous:
            box = (tracked_box or previous.faces[0]).scale_by(sample.diagonal / previous.diagonal)
            if not _is_continuous(sample.faces[0], box):
                self._samples.clear()
        # A frame between samples enters the window only if it fails, so it cannot raise the score.
        if is_due or not self._samples or result["decision"] != "live":
            self._samples.append((now, scored._replace(sample=sample)))
            self._sample_time = now
        while len(self._samples) > MIN_SAMPLES and self._samples[0][0] <= now - self._window:
            self._samples.popleft()
        prediction = self._decide_window(result["live_score"], result["threshold"])
        return result | {
            "decision": prediction.decision,
            "live_score": prediction.score,
            "reason": prediction.reason,
            "frames_seen": len(self._samples),
            "frames_scored": len(self._samples),
        }

    def _decide_window(self, frame_score: float, threshold: float) -> Prediction:
        """Decide on the window. ``frame_score`` is the lowest score in the current frame."""
        if len(self._samples) < MIN_SAMPLES:
            return Prediction("pending", reason=self._pending_reason)
        self._pending_reason = _PENDING_REASON
        primary = [(r.score or 0.0, r.sample) for _, r in self._samples]
        lowest = [(min([r.score or 0.0, *r.other_scores]), r.sample) for _, r in self._samples]
        score = min(frame_score, self._aggregate_window(lowest))
        if score < threshold <= self._aggregate_window(primary):
            return Prediction("multiple_faces", score, MULTIPLE_FACES_REASON)
        if score < threshold:
            return Prediction("spoof", score)
        if any(sample_score < threshold for sample_score, _ in lowest[-MIN_SAMPLES:]):
            return Prediction("pending", reason=self._pending_reason)
        return Prediction("live", score)

    def _aggregate_window(self, scores: Sequence[FaceScore]) -> float:
        """Return the lowest of the last score, the segment bounds and the means of all suffixes.

        Another face may have replaced the tracked one at any sample, and must pass on its own.
        """
        sums = accumulate(score for score, _ in reversed(scores))
        means = [total / count for count, total in enumerate(sums, 1) if count >= MIN_SAMPLES]
        bounds = [bound for bound, _ in compute_segment_bounds(scores, self._window_capacity)]
        return min(scores[-1][0], *means, *bounds)


def _is_continuous(box: Box, previous: Box) -> bool:
    return box.compute_iou(previous) >= MIN_TRACK_IOU
