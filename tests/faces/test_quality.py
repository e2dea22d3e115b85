import cv2
import numpy as np
import pytest

from benchmarks.media import encode_photo
from mmsafas.faces.crop import Box
from mmsafas.faces.quality import get_crop_rejection_reason, get_face_rejection_reason
from mmsafas.media.images import read_image
from tests.support import compose_frame, draw_portrait


def make_face_crop(seed, width):
    center = draw_portrait(seed)[77:327, 92:292]
    return cv2.resize(center, (width, width * 5 // 4), interpolation=cv2.INTER_AREA)


DEFECTS = {
    "blurred": lambda crop: cv2.GaussianBlur(crop, (0, 0), 0.04 * crop.shape[1]),
    "dark": lambda crop: crop // 8,
    "bright": lambda crop: cv2.convertScaleAbs(crop, alpha=2, beta=150),
    "contrast": lambda crop: crop // 16 + 120,
}


@pytest.mark.parametrize("width", [60, 150, 900])
@pytest.mark.parametrize("seed", range(3))
def test_quality_gate_each_defect_is_named_at_any_resolution(seed, width):
    crop = make_face_crop(seed, width)
    assert get_crop_rejection_reason(crop) is None
    for keyword, degrade in DEFECTS.items():
        assert keyword in get_crop_rejection_reason(degrade(crop))


def test_quality_gate_motion_blur_is_rejected():
    assert "blurred" in get_crop_rejection_reason(cv2.blur(make_face_crop(0, 150), (25, 1)))


def test_quality_gate_face_size_excludes_margin():
    assert get_crop_rejection_reason(make_face_crop(0, 70)) is None
    assert "too small, 34 px" in get_crop_rejection_reason(make_face_crop(0, 70), margin=0.5)


@pytest.mark.parametrize(("quality", "is_accepted"), [(75, True), (10, False)])
def test_quality_gate_unaligned_jpeg_blocks_are_detected(quality, is_accepted):
    crop = read_image(encode_photo(make_face_crop(0, 150), "JPEG", quality=quality))[3:, 5:]
    reason = get_crop_rejection_reason(crop)
    assert reason is None if is_accepted else "compressed" in reason


def test_quality_gate_face_at_edge_is_rejected_only_if_cut_off():
    frame, box = compose_frame((draw_portrait(), 0, 0)), Box(92, 77, 292, 327)
    assert get_face_rejection_reason(frame[77:, 92:], Box(0, 0, 200, 250)) is None
    assert "cut off" in get_face_rejection_reason(frame[:, :220], box)
    assert "cut off" in get_face_rejection_reason(frame[:240], box)


def test_quality_gate_dim_face_is_rejected_only_without_highlights():
    frame, box = compose_frame((draw_portrait(), 0, 0)) // 2, Box(92, 77, 292, 327)
    assert "too dark" in get_face_rejection_reason(frame, box)
    frame[401:410, 500:520] = np.uint8(220)
    assert get_face_rejection_reason(frame, box) is None
