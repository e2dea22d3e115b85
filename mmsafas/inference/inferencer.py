"""The inferencer, which runs the three stages: ``preprocess``, ``forward`` and aggregation.

No stage modifies the objects of a previous one. The class does not derive from MMEngine's
``BaseInferencer``, which would import torch.
"""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from itertools import batched, chain, islice, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

import cv2
import numpy as np

from mmsafas.errors import UserError
from mmsafas.faces.channel_order import ChannelOrder
from mmsafas.faces.clip import NoFaceError
from mmsafas.faces.detection import Detector, find_yunet_weights, load_detector
from mmsafas.formats.metadata import CropRule
from mmsafas.formats.scores import POLARITY
from mmsafas.inference.aggregation import (
    FrameResult,
    add_primary_scores,
    aggregate_scores,
    average_scores,
)
from mmsafas.inference.backends.network import FaceViews, load_network, make_face_views, score_faces
from mmsafas.inference.drawing import draw_result, save_drawing
from mmsafas.inference.forks import avoid_inherited_torch_threads
from mmsafas.inference.inputs import Input, expand_inputs
from mmsafas.inference.preprocessing import (
    FramePreprocessor,
    FrameSample,
    OcclusionMeter,
    ViewMaker,
)
from mmsafas.media.images import MediaDecodeError

Result = dict[str, Any]


class FASInferencer:
    """Classifies images and videos as live or spoof, cropping faces by the model's own rule.

    Threads may share an inferencer. It belongs to the process that created it, and raises
    ``UserError`` in a forked child.

    Args:
        model: A checkpoint, a bundle's directory, or the name of a starter.
        device: The torch device of a checkpoint. The default is the best available one.
        detector: ``"mtcnn"`` or ``"yunet"``. The default is the detector that the threshold was
            calibrated with, or else the one that made the model's face crops in training. A model
            with only context crops uses YuNet. It falls back to MTCNN only if it is uncalibrated
            and YuNet's weights are unavailable.
        yunet: The path of YuNet's weights, instead of the bundle's or the hub's.
        occlusion: Returns the occluded fraction of a face, given its frame and its box.
        max_occlusion: Above this fraction, the decision is ``no_face``. Requires ``occlusion``.
        quality_gate: Return ``low_quality`` for a face whose image is too poor to classify.
        benchmark_clips: Score a clip as the test loop does, by the mean over the model's
            ``eval_frames``. That ignores the rest of the clip, so never grant access by it.
        channel_order: That of array inputs: ``"rgb"``, or ``"bgr"`` for OpenCV's. With None, arrays
            are read as RGB, and one whose face is evidently BGR gives the decision ``error``.

    Attributes:
        detector_name: The detector in use: ``"yunet"`` or ``"mtcnn"``.
        detector_is_fallback: True if MTCNN is used only because YuNet's weights are unavailable.

    Raises:
        UserError: An argument is invalid, or the model cannot be loaded.

    Example:
        >>> FASInferencer("final.pth")("photo.jpg")[0]["decision"]
        'live'
    """

    def __init__(
        self,
        model: str | Path,
        device: str | None = None,
        detector: str | None = None,
        yunet: str | Path | None = None,
        occlusion: OcclusionMeter | None = None,
        max_occlusion: float | None = None,
        *,
        quality_gate: bool = True,
        benchmark_clips: bool = False,
        channel_order: ChannelOrder | None = None,
    ) -> None:
        if channel_order not in (None, *get_args(ChannelOrder)):
            raise UserError(f'channel_order must be "rgb", "bgr" or None, got {channel_order!r}')
        self.channel_order = channel_order
        if max_occlusion is not None and (occlusion is None or not 0 <= max_occlusion <= 1):
            raise UserError(
                f"max_occlusion must be in [0, 1] and requires landmarks, got {max_occlusion}"
            )
        avoid_inherited_torch_threads()
        self.network = load_network(model, device)
        metadata = self.network.metadata
        self._yunet_path = Path(yunet) if yunet else None
        detector, self.detector_is_fallback = detector or metadata.threshold_detector, False
        # Context crops depend only on a box's center and area, on which the detectors nearly agree.
        if detector is None and not metadata.needs_crop:
            self.detector_is_fallback = not (
                metadata.has_camera_threshold
                or self.network.yunet
                or find_yunet_weights(self._yunet_path)
            )
            detector = "mtcnn" if self.detector_is_fallback else "yunet"
        rule = CropRule.from_dict(
            {"detector": detector or metadata.crop_rule.detector}
        )  # validates
        self.detector_name = rule.detector
        if yunet and self.detector_name != "yunet":
            raise UserError(f"the model uses MTCNN; to use {yunet}, pass --detector yunet too")
        self._occlusion_meter = occlusion
        self._max_occlusion = math.inf if max_occlusion is None else max_occlusion
        self._quality_gate, self._benchmark_clips = quality_gate, benchmark_clips
        self._process_id = os.getpid()

    @property
    def threshold_source(self) -> str:
        """The origin of the threshold, or a notice that it was set with another detector."""
        metadata = self.network.metadata
        if metadata.threshold_detector in (None, self.detector_name):
            return metadata.threshold_source
        return (
            f"not calibrated for {self.detector_name}; "
            f"the threshold was set with {metadata.threshold_detector}"
        )

    def __call__(self, inputs: Any, **options: Any) -> list[Result]:
        """Return one result for each input, in order. The arguments are those of ``stream``."""
        return list(self.stream(inputs, **options))

    def stream(
        self,
        inputs: Any,
        cropped: bool = False,
        clips: bool = False,
        batch_size: int = 16,
        out_dir: str | Path | None = None,
    ) -> Iterator[Result]:
        """Yield one result for each input, in order, as each batch completes.

        Args:
            inputs: One or any iterable of: paths of images, videos and directories, the bytes of a
                file, ``Base64`` objects, open files, PIL images, and uint8 or uint16 arrays of
                shape ``(height, width, channels)`` or ``(height, width)``. A string is a path.
            cropped: The inputs are face crops already.
            clips: The images of one directory are one clip.
            batch_size: The number of faces in one forward pass.
            out_dir: Save a copy of each input there, with its box and decision.

        Yields:
            A dict with ``decision``, ``live_score``, ``reason`` and the other keys that the manual
            lists. A corrupt input gives the decision ``error``, and raises nothing.

        Raises:
            UserError: ``batch_size`` is under 1, or ``cropped`` is set for a model with context.
        """
        if batch_size < 1:
            raise UserError(f"batch_size must be at least 1, got {batch_size}")
        sources = expand_inputs(inputs, clips, self.channel_order)
        preprocessed = ((s, self.preprocess(s, cropped, defer=True)) for s in sources)
        for batch, offsets, samples in _batch_inputs(preprocessed, batch_size):
            frames = self.forward(samples, batch_size)
            for source, bounds in zip(batch, pairwise([*offsets, len(frames)]), strict=True):
                result = self.postprocess(source.name, frames[slice(*bounds)], cropped)
                if out_dir is not None and result["decision"] != "error":
                    drawing = self.visualize(source, result)
                    result["drawing"] = str(save_drawing(Path(out_dir), source.name, drawing))
                yield result

    def create_preprocessor(self, cropped: bool = False, **options: Any) -> FramePreprocessor:
        """Return a preprocessor for one input. ``options`` are further fields of it."""
        self._raise_if_forked()
        metadata = self.network.metadata
        if cropped and metadata.needs_context:
            raise UserError("the model needs a face's surroundings; pass full images, not cropped")
        detector = None if cropped else self._load_detector()
        return FramePreprocessor(
            metadata, detector, self._quality_gate, self._occlusion_meter, **options
        )

    def preprocess(
        self,
        source: Input,
        cropped: bool = False,
        defer: bool = False,
        make_views: ViewMaker = make_face_views,
    ) -> Iterator[FrameSample]:
        """Yield the frame samples of one input. If decoding fails, the last has an ``error``.

        Args:
            source: The input.
            cropped: The input is a face crop already.
            defer: Let ``forward`` skip the other faces of an image whose primary face fails.
            make_views: Makes the primary face's views.
        """
        # Preparation stores a face crop's file unchanged, so it is not recompressed here either.
        recompress = not cropped or source.is_video
        preprocessor = self.create_preprocessor(
            cropped, recompress=recompress, make_views=make_views
        )
        try:
            if self._benchmark_clips:
                yield from preprocessor.preprocess_benchmark_clip(source)
            else:
                yield from preprocessor.preprocess_input(source, defer)
        except NoFaceError:
            return
        except MediaDecodeError as error:
            yield FrameSample(error=str(error))
        except cv2.error:
            yield FrameSample(error="it cannot be decoded")

    def forward(self, samples: Iterable[FrameSample], batch_size: int = 16) -> list[FrameResult]:
        """Return the scores of each of ``samples``, which may come from several inputs."""
        results = list(map(self.score_other_faces, samples))
        scores = self.score_views([r.sample.views for r in results if r.sample.views], batch_size)
        return list(map(self._run_deferred_search, add_primary_scores(results, scores)))

    def score_other_faces(self, sample: FrameSample) -> FrameResult:
        """Score ``other_views`` at once and drop them, so that a long clip does not keep them."""
        return FrameResult(
            replace(sample, other_views=()), None, self.score_views(sample.other_views)
        )

    def score_views(self, faces: Sequence[FaceViews], batch_size: int = 16) -> list[float]:
        """Return each face's probability of live."""
        self._raise_if_forked()
        batches = batched(faces, batch_size, strict=False)
        return [score for batch in batches for score in score_faces(self.network, batch).tolist()]

    def postprocess(self, name: str, frames: Sequence[FrameResult], cropped: bool) -> Result:
        """Aggregate the scores of the input called ``name`` into its result."""
        threshold, samples = self.network.metadata.threshold, [frame.sample for frame in frames]
        aggregate = average_scores if self._benchmark_clips else aggregate_scores
        decision, score, reason, coverage, sample = aggregate(frames, threshold)
        if samples and samples[-1].error and not samples[-1].faces:
            samples = []  # the frames before a decoding error are not reported
        fractions = [s.occlusion for s in samples if s.occlusion is not None]
        occlusion = fmean(fractions) if fractions else None
        if score is not None and (occlusion or 0) > self._max_occlusion:
            decision, score, reason = "no_face", None, f"{occlusion:.0%} of the face is covered"
        return {
            "input": name,
            "decision": decision,
            "live_score": score,
            "threshold": threshold,
            "threshold_source": self.threshold_source,
            "polarity": POLARITY,
            "detector": None if cropped else self.detector_name,
            "detector_is_fallback": self.detector_is_fallback,
            "box": list(map(int, sample.faces[0])) if sample and not cropped else None,
            "frame": sample.frame_index if sample else None,
            "turned": 90 * sample.quarter_turns if sample else 0,
            "faces": None if cropped else max((len(s.faces) for s in samples), default=None),
            "frames_seen": len(samples),
            "frames_scored": sum(bool(s.views) for s in samples),
            "coverage": coverage,
            "occlusion": occlusion,
            "reason": reason,
        }

    def visualize(self, source: Any, result: Result) -> np.ndarray:
        """Draw ``result`` on an RGB copy of the frame of ``source`` that it refers to."""
        if not isinstance(source, Input):
            source = next(expand_inputs(source, channel_order=self.channel_order))
        frames: Iterable[tuple[Any, ...]] = source.sample_frames()
        if self._benchmark_clips:
            frames = source.read_benchmark_frames(self.network.metadata.crop_rule)
        image = next(image for index, image, *_ in frames if result["frame"] in (index, None))
        return draw_result(image, result)

    def _run_deferred_search(self, result: FrameResult) -> FrameResult:
        """Score an image's other faces, unless its primary face has already failed."""
        sample, score, _ = result
        if not (sample.deferred_search and score and score >= self.network.metadata.threshold):
            return result
        try:
            return self.score_other_faces(sample.deferred_search())._replace(score=score)
        except MediaDecodeError as error:
            return FrameResult(replace(sample, error=str(error)))

    def _load_detector(self) -> Detector:
        if self.detector_name == "yunet" and self.network.yunet and not self._yunet_path:
            return self.network.yunet
        return load_detector(self.detector_name, self._yunet_path)

    def _raise_if_forked(self) -> None:
        """Prevent a hang: the threads of torch and ONNX Runtime do not survive a fork."""
        if os.getpid() != self._process_id:
            raise UserError(
                f"this inferencer was created before a fork, in process {self._process_id}; "
                "create one in each process"
            )


def _batch_inputs(
    inputs: Iterable[tuple[Input, Iterator[FrameSample]]], batch_size: int
) -> Iterator[tuple[list[Input], list[int], Iterable[FrameSample]]]:
    """Yield inputs, the offset of each one's samples, and the samples.

    A batch ends with the input that reaches ``batch_size`` frames. The rest of that input is not
    decoded until it is iterated, so that a long clip does not accumulate in memory.
    """
    sources, offsets, samples = [], [], list[FrameSample]()
    for source, remaining in inputs:
        sources.append(source)
        offsets.append(len(samples))
        samples += islice(remaining, batch_size - len(samples))
        if batch_size in (len(samples), len(sources)):
            yield sources, offsets, chain(samples, remaining)
            sources, offsets, samples = [], [], []
    yield sources, offsets, samples
