"""Coarse-to-fine face search, in all four rotations of a frame."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from mmsafas.faces.crop import Box
from mmsafas.faces.detection import MIN_IMAGE_SIZE, Detector, Face, detect_at, downscale_image


class SearchDepth(NamedTuple):
    """The pixel counts of the first and the last pass of a search.

    Each pass doubles the scale, up to the frame's own. By default, the first detects faces
    from a
    tenth of the frame's short side.
    """

    min_pixels: int = 256 * 192
    max_pixels: int = 2048 * 1536


FULL_DEPTH = SearchDepth()
#: If a rotated patch of a face has this confidence, the other rotations are searched in full.
_MIN_ROTATED_CONFIDENCE = 0.9
#: In a larger image, any texture yields false detections of low confidence.
_MAX_LOW_CONFIDENCE_PIXELS = 1_000_000
#: Faces at least this fraction as wide as the largest are scored: a third, less 10% for box error.
MIN_WIDTH_RATIO = 0.3
#: A candidate's box is inaccurate, so candidates are verified from this lower ratio.
_MIN_CANDIDATE_RATIO = 0.25
#: Only a small candidate may have a lower confidence.
_MIN_LARGE_CANDIDATE_CONFIDENCE = 0.4


class SearchResult(NamedTuple):
    """The outcome of a coarse-to-fine search.

    Attributes:
        faces: The accepted detections, the largest first.
        candidates: All detections of the last pass, whatever their confidence.
        scale: The size of the last pass's image, relative to the frame.
    """

    faces: list[Face]
    candidates: list[Face]
    scale: float


def find_faces(detector: Detector, frame: np.ndarray) -> list[Box]:
    """Return the faces that ``search_scales`` detects in ``frame``, the largest first."""
    return [face.box for face in search_scales(detector, frame, FULL_DEPTH).faces]


def find_all_faces(
    detector: Detector, frame: np.ndarray, result: SearchResult, depth: SearchDepth
) -> list[Box]:
    """Return the faces of ``result`` and every other that is a third as wide, the largest first.

    ``result`` is a search of the upright ``frame`` that detected at least one face.
    """
    boxes = [face.box for face in result.faces]
    largest_width, candidates = boxes[0].width, result.candidates
    scale = result.scale
    if (required_scale := min(1.0, 3 * detector.min_face_width / largest_width)) > scale:
        # Multiples of 32 waste no padding, and limit the number of networks that OpenCV builds.
        short_side, long_side = sorted(frame.shape[:2])
        pixels = (32 * math.ceil(required_scale * short_side / 32)) ** 2 * long_side // short_side
        size = _fit_size(frame, min(pixels, depth.max_pixels))
        candidates = detect_at(detector, frame, size, candidates=True)
        scale = size[0] / frame.shape[1]
    for candidate, confidence in candidates:
        is_small = candidate.width * scale < 1.5 * detector.min_face_width
        if (
            candidate.width >= _MIN_CANDIDATE_RATIO * largest_width
            and (is_small or confidence >= _MIN_LARGE_CANDIDATE_CONFIDENCE)
            and _is_new(candidate, boxes)
        ):
            face = detector.verify_candidate(frame, candidate)
            if face and _is_new(face.box, boxes) and _is_visible(face.box, frame):
                boxes.append(face.box)
    return sorted(boxes, key=lambda box: -box.area)


def _is_new(box: Box, known_boxes: list[Box]) -> bool:
    """Return whether ``box`` and each of ``known_boxes`` lie outside each other's center."""
    return not any(box.contains(b.center) or b.contains(box.center) for b in known_boxes)


def _is_visible(box: Box, frame: np.ndarray) -> bool:
    return Box(*box.to_pixels(frame)).area >= 64


def search_rotations(
    detector: Detector, frame: np.ndarray, depth: SearchDepth
) -> tuple[int, SearchResult]:
    """Return the quarter turns that make ``frame`` upright, and the search of the upright frame.

    Both detectors also detect faces that are sideways or upside down, with wrong boxes but a lower
    confidence. So the other rotations are searched only if the first result is ambiguous.
    """
    result = search_scales(detector, frame, depth)
    confidence = _get_max_confidence(result.faces)
    is_confident = confidence >= detector.high_confidence_threshold
    if is_confident and _is_upright(detector, frame, result.faces[0]):
        return 0, result
    shallow = SearchDepth(max_pixels=FULL_DEPTH.min_pixels * (1 if is_confident else 4))
    small = downscale_image(frame, _fit_size(frame, shallow.max_pixels))
    # Another rotation must exceed the first one's confidence by a margin.
    confidences = {0: max(detector.high_confidence_threshold, 1 - 0.9 * (1 - confidence))}
    for quarter_turns in (1, 3, 2):
        faces = search_scales(detector, rotate_image(small, quarter_turns), shallow).faces
        confidences[quarter_turns] = _get_max_confidence(faces)
    if best := max(confidences, key=confidences.__getitem__):
        result = search_scales(detector, rotate_image(frame, best), depth)
    return best, result


def _is_upright(detector: Detector, frame: np.ndarray, face: Face) -> bool:
    """Test the face's own patch, which costs far less than three searches."""
    if face.confidence >= detector.upright_confidence and face.box.height > face.box.width:
        return True
    left, top, right, bottom = face.box.to_square().expand_by(0.25).to_pixels(frame)
    patch = downscale_image(frame[top:bottom, left:right], (96, 96))
    rotated_confidence = detector.compute_max_confidence(
        [rotate_image(patch, quarter_turns) for quarter_turns in (1, 2, 3)]
    )
    return rotated_confidence < min(face.confidence, _MIN_ROTATED_CONFIDENCE)


def rotate_image(frame: np.ndarray, quarter_turns: int) -> np.ndarray:
    """Rotate ``frame`` clockwise by ``quarter_turns`` times 90 degrees, from 0 to 3."""
    codes = (cv2.ROTATE_90_CLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_COUNTERCLOCKWISE)
    return cv2.rotate(frame, codes[quarter_turns - 1]) if quarter_turns else frame


def _get_max_confidence(faces: list[Face]) -> float:
    return max((face.confidence for face in faces), default=0.0)


def _fit_size(frame: np.ndarray, pixels: int) -> tuple[int, int]:
    height, width = frame.shape[:2]
    scale = min(1.0, (pixels / (height * width)) ** 0.5)
    return max(1, round(width * scale)), max(1, round(height * scale))


def search_scales(detector: Detector, frame: np.ndarray, depth: SearchDepth) -> SearchResult:
    """Search at doubling scales up to the first confident face; else return unconfident ones."""
    pixels, fallback = depth.min_pixels, list[Face]()
    while True:
        size = _fit_size(frame, pixels)
        is_searchable = min(size) >= MIN_IMAGE_SIZE
        candidates = detect_at(detector, frame, size, candidates=True) if is_searchable else []
        faces = [
            face
            for face in candidates
            if face.confidence >= detector.min_confidence and _is_visible(face.box, frame)
        ]
        confident = [
            face for face in faces if face.confidence >= detector.high_confidence_threshold
        ]
        if faces and size[0] * size[1] <= _MAX_LOW_CONFIDENCE_PIXELS:
            fallback = faces
        if confident or size == frame.shape[1::-1] or pixels >= depth.max_pixels:
            # Beside a confident detection, an unconfident one is usually an ear or a pattern.
            faces = sorted(confident or fallback, key=lambda face: -face.box.area)
            return SearchResult(faces, candidates, size[0] / frame.shape[1])
        pixels = min(4 * pixels, depth.max_pixels)
