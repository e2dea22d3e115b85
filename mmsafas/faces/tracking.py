"""Face tracking across frames, by position and size alone."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from mmsafas.faces.crop import Box
from mmsafas.faces.detection import Detector
from mmsafas.faces.search import (
    FULL_DEPTH,
    SearchDepth,
    find_all_faces,
    rotate_image,
    search_rotations,
    search_scales,
)

#: A face remains the primary one while it has this fraction of the largest face's width.
_PRIMARY_WIDTH_RATIO = 0.75


class FaceTracker:
    """Tracks one face through the frames of a clip or a camera, starting with the largest.

    A clip is read with one of two methods. ``track_face`` is fast and never switches to another
    face, which suits a labeled clip. ``search_frame`` notices a face that enters later, which a
    decision requires. Both keep the rotation of the first frame that has a face.

    Attributes:
        box: The tracked face's last box, in the upright frame; None until a face is found.
        quarter_turns: The clockwise rotation that makes the frames upright.
        other_faces: The last boxes of other faces that ``track_face`` has detected.
        max_face_count: The largest number of faces that ``track_face`` has detected in one frame.
    """

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self.box: Box | None = None
        self._searched_box: Box | None = None  # in units of the frame's diagonal
        self.other_faces: list[Box] = []
        self._shape: tuple[int, ...] = ()
        self.quarter_turns = self.max_face_count = 0

    def track_face(self, frame: np.ndarray) -> tuple[np.ndarray, Box | None]:
        """Return the upright frame, and the tracked face's box in it or None if it is absent."""
        if frame.shape != self._shape:  # boxes do not carry over between images of different sizes
            self._shape, self.box, self.other_faces = frame.shape, None, []
        upright = rotate_image(frame, self.quarter_turns)
        if self.redetect_face(upright, self._is_same_face):
            return upright, self.box
        upright, faces, _ = self._search_upright(frame, FULL_DEPTH)
        box = faces[0] if faces else None
        if (previous := self.box) is not None:
            matches = (face for face in faces if self._is_same_face(face, previous))
            box = min(matches, key=lambda face: math.dist(face, previous), default=None)
        self.box, self.max_face_count = box or previous, max(self.max_face_count, len(faces))
        self.other_faces = [face for face in faces if face is not box] or self.other_faces
        return upright, box

    def search_frame(
        self, frame: np.ndarray, depth: SearchDepth
    ) -> tuple[np.ndarray, list[Box], Callable[[], list[Box]]]:
        """Search all of ``frame``, and track its largest face.

        The face of the previous search is kept if it is almost as large. Otherwise two faces of
        equal size would alternate, and neither would have a track.

        Returns:
            The upright frame; the faces found so far, the tracked one first; and a function that
            completes the search, as ``find_all_faces`` does.
        """
        upright, faces, complete_search = self._search_upright(frame, depth)
        diagonal = math.hypot(*frame.shape[:2])
        if faces and self._searched_box:
            boxes = complete_search()
            candidates = (b for b in boxes if b.width >= _PRIMARY_WIDTH_RATIO * boxes[0].width)
            faces = [max(candidates, key=self._searched_box.scale_by(diagonal).compute_iou)]
        if faces:
            self.box, self._searched_box = faces[0], faces[0].scale_by(1 / diagonal)
        return upright, faces, complete_search

    def redetect_face(self, upright: np.ndarray, is_match: Callable[[Box, Box], bool]) -> bool:
        """Move ``box`` to a confident detection near it. Return False if there is none.

        Args:
            upright: The next frame, rotated by ``quarter_turns``.
            is_match: Accepts or rejects the new box, given it and the previous one.
        """
        if self.box is None:
            return False
        face = self._detector.redetect_face(upright, self.box)
        min_confidence = self._detector.high_confidence_threshold
        if not (face and face.confidence >= min_confidence and is_match(face.box, self.box)):
            return False
        self.box = face.box
        return True

    def _search_upright(
        self, frame: np.ndarray, depth: SearchDepth
    ) -> tuple[np.ndarray, list[Box], Callable[[], list[Box]]]:
        """Search every rotation until a face is tracked, and then only that face's rotation."""
        if self.box is None:
            self.quarter_turns, result = search_rotations(self._detector, frame, depth)
        upright = rotate_image(frame, self.quarter_turns)
        if self.box is not None:
            result = search_scales(self._detector, upright, depth)
        complete_search = cache(partial(find_all_faces, self._detector, upright, result, depth))
        return upright, [face.box for face in result.faces], complete_search

    def _is_same_face(self, box: Box, previous: Box) -> bool:
        """Return whether ``box`` resembles ``previous`` in size, and is nearer to no other face."""
        distance = math.dist(box, previous)
        is_nearest = all(distance < math.dist(box, other) for other in self.other_faces)
        return is_nearest and _has_similar_area(box, previous, 6)


def assign_track_ids(frames: Iterable[tuple[Sequence[Box], float]]) -> Iterator[list[int]]:
    """Assign each detected face to the nearest track that could have reached it, or to a new one.

    Args:
        frames: For each frame, its faces and the seconds between frames.

    Yields:
        For each frame, the track ID of each face. IDs count up from 0.
    """
    tracks: dict[int, tuple[Box, int]] = {}  # the last box, and the index of its frame
    for frame_index, (faces, seconds) in enumerate(frames):
        pairs = sorted(
            (frame_index - last_index, math.dist(box, face), track_id, face_index)
            for track_id, (box, last_index) in tracks.items()
            for face_index, face in enumerate(faces)
            if _has_similar_area(face, box, 4)
            and math.dist(box.center, face.center)
            < box.area**0.5 * (1 + 3 * seconds * (frame_index - last_index))
        )
        track_ids: dict[int, int] = {}
        for *_, track_id, face_index in pairs:
            if track_id not in track_ids.values():
                track_ids.setdefault(face_index, track_id)
        for face_index, face in enumerate(faces):
            tracks[track_ids.setdefault(face_index, len(tracks))] = face, frame_index
        yield [track_ids[face_index] for face_index in range(len(faces))]


def _has_similar_area(box: Box, other: Box, max_ratio: float) -> bool:
    return other.area / max_ratio < box.area < other.area * max_ratio
