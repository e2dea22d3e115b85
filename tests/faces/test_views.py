import numpy as np
import pytest
from PIL import Image

from mmsafas.faces.views import View, compute_center_view, sample_random_view, warp_view
from mmsafas.formats.manifest import select_evaluation_frames
from tests.support import draw_portrait


def warp_with_pil(image, view, size):
    rotated = Image.fromarray(image).rotate(np.degrees(view.radians), Image.Resampling.BILINEAR)
    square = rotated.crop((view.left, view.top, view.left + view.side, view.top + view.side))
    resized = np.asarray(square.resize((size, size), Image.Resampling.BILINEAR))
    return resized[:, ::-1] if view.flip else resized


@pytest.mark.parametrize("side", [60, 200, 600])
def test_warp_view_random_view_matches_pil(side):
    image, rng = draw_portrait(side=side)[:, : side * 4 // 5], np.random.default_rng(side)
    for _ in range(20):
        view = sample_random_view(*image.shape[:2], rng, (0.2, 1.0), 180, 0.5)
        difference = warp_view(image, view, 128).astype(float) - warp_with_pil(image, view, 128)
        assert np.abs(difference).mean() < 3  # warp_view blurs the edges of black corners
        assert np.median(np.abs(difference)) <= 1


@pytest.mark.parametrize("side", [140, 192, 256, 300, 600])
def test_warp_view_noise_is_antialiased_as_by_pil(side):
    """Unfiltered, noise would keep 1.4 to 4.7 times PIL's contrast at the larger sizes."""
    noise = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    actual, expected = (f(noise, View(0, 0, side), 128).std() for f in (warp_view, warp_with_pil))
    assert actual == pytest.approx(expected, rel=0.15)


def test_center_view_any_aspect_ratio_stays_inside_image():
    assert compute_center_view(100, 100) == View(2, 2, 95)
    assert compute_center_view(130, 100) == View(0, 15, 100)
    white = np.full((40, 30, 3), 255, np.uint8)
    assert warp_view(white, compute_center_view(40, 30), 256).min() == 255


def test_select_evaluation_frames_missing_face_uses_nearest_frame():
    assert select_evaluation_frames(range(0, 105, 5), 1) == [10]
    face_frames = [0, 5, 10, 15, 20, 60, 100]
    assert [face_frames[n] for n in select_evaluation_frames(face_frames, 1)] == [60]
    assert select_evaluation_frames([0, 5], 3) == select_evaluation_frames([0, 5], None) == [0, 1]
