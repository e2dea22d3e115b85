"""The first stage of inference: from the frames of one input to immutable frame samples."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from mmsafas.faces.channel_order import has_swapped_channels
from mmsafas.faces.clip import crop_frames
from mmsafas.faces.context import ContextImage, crop_context_image
from mmsafas.faces.crop import Box, crop_face, encode_crop, locate_face_in_crop
from mmsafas.faces.detection import Detector
from mmsafas.faces.quality import (
    BLOCKINESS_SIZE_LIMIT,
    get_crop_rejection_reason,
    get_face_rejection_reason,
)
from mmsafas.faces.search import FULL_DEPTH, MIN_WIDTH_RATIO, SearchDepth, rotate_image
from mmsafas.faces.tracking import FaceTracker
from mmsafas.formats.manifest import select_evaluation_frames
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.inference.backends.network import FaceViews, make_face_views
from mmsafas.inference.inputs import Input
from mmsafas.media.images import MediaDecodeError, is_underexposed, list_jpeg_reductions, read_image
from mmsafas.media.video import Frame

#: Returns the occluded fraction of a face, given its frame and its box.
OcclusionMeter = Callable[[np.ndarray, Box], float]
#: A function with the signature of ``make_face_views``.
ViewMaker = Callable[[ModelMetadata, np.ndarray | None, ContextImage | None], FaceViews]

#: The limit on the faces of one frame that are wide enough to be scored.
MAX_FACES = 32
#: A deferred search keeps its frame in memory until the batch is scored, so it has this limit.
_MAX_DEFERRED_PIXELS = 1920 * 1080
#: A clip has many frames to search, so each is searched at a lower resolution than an image.
_MAX_CLIP_SEARCH_PIXELS = 1024 * 768
#: Context crops tolerate a less accurate box than face crops, so their search starts smaller.
_MIN_CONTEXT_SEARCH_PIXELS = 160 * 120
#: Preparation downscales a large context image until the face is 80 to 160 pixels wide. So context
#: crops lose nothing if a JPEG is decoded at a lower scale, down to these sides.
_MIN_DOWNSCALED_FACE_SIDE, _MIN_DOWNSCALED_IMAGE_SIDE = 128, 480
_BGR_REASON = (
    "the face is blue, so the array is probably BGR; "
    'pass channel_order="bgr" or channel_order="rgb" to FASInferencer'
)


@dataclass(frozen=True, slots=True, eq=False)
class FrameSample:
    """One preprocessed frame.

    Attributes:
        frame_index: The frame's index in its clip.
        seconds: The duration of the clip that the frame represents; 0 for a single image.
        faces: The primary face, then the other scored faces, then those too small to be scored.
        views: The primary face's views; empty if there is no face, or the gate rejected it.
        other_views: The views of ``faces[1]``, ``faces[2]`` and so on.
        rejection_reason: Why the quality gate rejected the primary face.
        diagonal: The frame's diagonal in pixels.
        quarter_turns: The clockwise rotation of the frame to which ``faces`` refer.
        occlusion: The occluded fraction of the primary face, if it was measured.
        is_underexposed: The frame has no face, and is dark enough to hide one.
        deferred_search: Returns this sample with its other faces; None if it has them already.
        error: Why the input cannot be processed. A sample with an error is the input's last.
    """

    frame_index: int = 0
    seconds: float = 0.0
    faces: Sequence[Box] = ()
    views: FaceViews = ()
    other_views: Sequence[FaceViews] = ()
    rejection_reason: str | None = None
    diagonal: float = 1.0
    quarter_turns: int = 0
    occlusion: float | None = None
    is_underexposed: bool = False
    deferred_search: Callable[[], FrameSample] | None = None
    error: str | None = None

    @property
    def relative_faces(self) -> list[Box]:
        """``faces`` in units of ``diagonal``, which are comparable across frame sizes."""
        return [face.scale_by(1 / self.diagonal) for face in self.faces]


@dataclass
class FramePreprocessor:
    """Detects, checks and crops the faces in the frames of one input, which it takes in order.

    Attributes:
        detector: None if the frames are face crops already.
        recompress: Pass a face crop through the encoding of a prepared domain, as in training.
        make_views: Makes the primary face's views.
    """

    metadata: ModelMetadata
    detector: Detector | None
    quality_gate: bool = True
    occlusion_meter: OcclusionMeter | None = None
    recompress: bool = True
    make_views: ViewMaker = make_face_views

    def __post_init__(self) -> None:
        self.tracker = FaceTracker(self.detector) if self.detector else None

    def preprocess_input(self, source: Input, defer: bool = False) -> Iterator[FrameSample]:
        """Yield an image's sample, or samples from the full length of a clip."""
        may_downscale = len(source.files) == 1 and not self.metadata.needs_crop
        if may_downscale and (sample := self._preprocess_downscaled_jpeg(source.files[0])):
            return iter([sample])
        return (self.preprocess_frame(frame, defer) for frame in source.sample_frames())

    def _preprocess_downscaled_jpeg(self, image_file: Path | bytes) -> FrameSample | None:
        """Decode at 1/8, 1/4 or 1/2 scale. Return None if a face is too small or is rejected."""
        face_side = math.inf
        for factor in list_jpeg_reductions(image_file, _MIN_DOWNSCALED_IMAGE_SIDE):
            if face_side < factor * _MIN_DOWNSCALED_FACE_SIDE:
                continue
            # A copy has a new tracker.
            sample = replace(self).preprocess_frame(Frame(0, read_image(image_file, factor)))
            faces = tuple(face.scale_by(factor) for face in sample.faces)
            if not sample.views or min(faces[0].width, faces[0].height) < BLOCKINESS_SIZE_LIMIT:
                return None
            face_side = faces[len(sample.other_views)].area ** 0.5  # of the smallest scored face
            if face_side >= factor * _MIN_DOWNSCALED_FACE_SIDE:
                return replace(sample, faces=faces)
        return None

    def preprocess_frame(self, frame: Frame, defer: bool = False) -> FrameSample:
        """Search all of ``frame``, so that a face that has just entered is detected.

        Args:
            frame: The next frame.
            defer: For a single image, other faces may be left to ``FrameSample.deferred_search``.

        Raises:
            MediaDecodeError: The frame has more than ``MAX_FACES`` faces to score, or is BGR.
        """
        if self.tracker is None:
            box = locate_face_in_crop(self.metadata.crop_rule, frame.image)
            return self.preprocess_faces(frame, [box])
        depth = SearchDepth(
            FULL_DEPTH.min_pixels if self.metadata.needs_crop else _MIN_CONTEXT_SEARCH_PIXELS,
            _MAX_CLIP_SEARCH_PIXELS if frame.seconds else FULL_DEPTH.max_pixels,
        )
        image, faces, complete_search = self.tracker.search_frame(frame.image, depth)
        if not faces:
            return FrameSample(frame.number, frame.seconds, is_underexposed=is_underexposed(image))
        upright = frame._replace(image=image)
        sample = self.preprocess_faces(upright, faces, self.tracker.quarter_turns)
        search = partial(self._add_other_faces, sample, image, complete_search)
        if defer and not frame.seconds and math.prod(image.shape[:2]) <= _MAX_DEFERRED_PIXELS:
            return replace(sample, deferred_search=search)
        return search()

    def _add_other_faces(
        self, sample: FrameSample, image: np.ndarray, complete_search: Callable[[], list[Box]]
    ) -> FrameSample:
        """Return ``sample`` with all its ``faces`` and their ``other_views``.

        No quality gate applies, since it would exempt a small or blurred replay from the check.
        """
        boxes, primary = complete_search(), sample.faces[0]
        others = sorted((box for box in boxes if box is not primary), key=lambda box: -box.width)
        scored = [box for box in others if box.width >= MIN_WIDTH_RATIO * boxes[0].width]
        if (count := 1 + len(scored)) > MAX_FACES:
            raise MediaDecodeError(f"the image has {count} faces, past the limit of {MAX_FACES}")
        views = (make_face_views(self.metadata, *self._crop_face(image, box)) for box in scored)
        return replace(sample, faces=(primary, *others), other_views=tuple(views))

    def preprocess_benchmark_clip(self, source: Input) -> Iterator[FrameSample]:
        """Yield the frames that preparation would crop and the test loop would then score.

        The selection is known only at the end, so the frames are decoded twice rather than kept.

        Raises:
            NoFaceError: No frame has a face.
        """
        rule, tracker = self.metadata.crop_rule, self.tracker
        detections: dict[int, tuple[int, list[Box]]] = {}
        for index, crop, box, _ in crop_frames(source.read_benchmark_frames(rule), rule, tracker):
            faces = [box or locate_face_in_crop(rule, crop)]
            detections[index] = (
                (tracker.quarter_turns, faces + tracker.other_faces) if tracker else (0, faces)
            )
        indices = list(detections)
        selected = [
            indices[n] for n in select_evaluation_frames(indices, self.metadata.eval_frames)
        ]
        frames = (pair for pair in source.read_benchmark_frames(rule) if pair[0] in selected)
        for index, image in islice(frames, len(selected)):
            quarter_turns, faces = detections[index]
            frame = Frame(index, rotate_image(image, quarter_turns), may_be_bgr=source.may_be_bgr)
            yield self.preprocess_faces(frame, faces, quarter_turns)

    def preprocess_faces(
        self, frame: Frame, faces: Sequence[Box], quarter_turns: int = 0
    ) -> FrameSample:
        """Check and crop ``faces[0]`` in a frame that ``quarter_turns`` have made upright."""
        image, box, reason = frame.image, faces[0], None
        if frame.may_be_bgr and has_swapped_channels(image, box):
            raise MediaDecodeError(_BGR_REASON)
        if self.quality_gate and self.detector is None:
            reason = get_crop_rejection_reason(image, margin=self.metadata.crop_rule.margin)
        elif self.quality_gate:
            reason = get_face_rejection_reason(image, box)
        return FrameSample(
            frame.number,
            frame.seconds,
            tuple(faces),
            views=() if reason else self.make_views(self.metadata, *self._crop_face(image, box)),
            rejection_reason=reason,
            diagonal=math.hypot(*image.shape[:2]),
            quarter_turns=quarter_turns,
            occlusion=self.occlusion_meter(image, box) if self.occlusion_meter else None,
        )

    def _crop_face(
        self, image: np.ndarray, box: Box
    ) -> tuple[np.ndarray | None, ContextImage | None]:
        """Return the face crop and the context image. Each is None if no view needs it."""
        rule, crop = self.metadata.crop_rule, None
        if self.metadata.needs_crop:
            crop = image if self.detector is None else crop_face(rule, image, box)
            crop = read_image(encode_crop(rule, crop)) if self.recompress else crop
        return crop, crop_context_image(image, box) if self.metadata.needs_context else None
