from types import SimpleNamespace

import numpy as np
import pytest

from mmsafas.faces.crop import Box, crop_face
from mmsafas.faces.detection import Face, load_detector
from mmsafas.faces.search import find_faces
from mmsafas.faces.tracking import FaceTracker
from mmsafas.formats.metadata import CropRule
from mmsafas.media.video import read_video
from tests.support import compose_frame, draw_portrait, require_shared_data


@pytest.fixture(params=["mtcnn", "yunet"])
def detector(request):
    weights = request.getfixturevalue("yunet") if request.param == "yunet" else None
    return load_detector(request.param, weights)


@pytest.mark.parametrize(
    ("side", "size"), [(400, (640, 480)), (100, (640, 480)), (100, (1080, 1920))]
)
def test_find_faces_large_or_small_face_returns_its_box(detector, side, size):
    (box,) = find_faces(detector, compose_frame((draw_portrait(0, side), 50, 30), size=size))
    expected = Box(50 + 0.24 * side, 30 + 0.2 * side, 50 + 0.76 * side, 30 + 0.85 * side)
    assert box.compute_iou(expected) > 0.6


@pytest.mark.parametrize("shape", [(1, 1), (12, 12), (3, 900), (240, 320)])
def test_find_faces_tiny_or_blank_image_returns_nothing(detector, shape):
    assert find_faces(detector, np.zeros((*shape, 3), np.uint8)) == []


@pytest.mark.parametrize(("size", "expected_count"), [((640, 480), 1), ((2000, 1500), 0)])
def test_find_faces_small_low_confidence_detection_in_large_image_is_ignored(size, expected_count):
    def detect_at_full_scale(image, candidates):
        return [Face(Box(0, 0, 60, 60), 0.75)] if image[0, 0, 0] == 255 else []

    frame = compose_frame(size=size)
    frame[0, 0] = 255
    detector = SimpleNamespace(
        detect=detect_at_full_scale, min_confidence=0.7, high_confidence_threshold=0.95
    )
    assert len(find_faces(detector, frame)) == expected_count


def test_face_tracker_larger_second_face_keeps_first_track(detector):
    tracker, tracked_face = FaceTracker(detector), draw_portrait(0, 220)
    for step in range(6):
        frame = compose_frame(
            (tracked_face, 10 + 12 * step, 100), (draw_portrait(2, 160 + 28 * step), 330, 60)
        )
        assert tracker.track_face(frame)[1].right < 300
    assert tracker.track_face(compose_frame((draw_portrait(2, 300), 330, 60)))[1] is None
    assert tracker.track_face(frame)[1].right < 300 and tracker.max_face_count == 2


def test_face_tracker_single_face_jumps_is_redetected(detector):
    tracker, face = FaceTracker(detector), draw_portrait(0, 200)
    assert tracker.track_face(compose_frame((face, 0, 0)))[1].right < 200
    assert tracker.track_face(compose_frame((face, 420, 260)))[1].left > 420


def test_face_tracker_real_video_matches_full_frame_detection():
    detector, overlaps = load_detector("mtcnn"), []
    tracker = FaceTracker(detector)
    for _, frame in read_video(require_shared_data("videos/help.mkv"), 5):
        full_frame_face = max(detector.detect(frame), key=lambda face: face.confidence)
        overlaps.append(tracker.track_face(frame)[1].compute_iou(full_frame_face.box))
    assert np.median(overlaps) > 0.85


def test_crop_face_margin_is_clipped_to_frame():
    frame, face = np.zeros((100, 200, 3)), Box(10, 40, 50, 60)
    assert crop_face(CropRule(), frame, face).shape == (20, 40, 3)
    assert crop_face(CropRule(margin=0.5), frame, face).shape == (40, 70, 3)
