"""The optimizations of a bundle must not change its results."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.media import encode_photo
from mmsafas.deploy import FASInferencer
from mmsafas.deploy.export.graph_tuning import save_with_dynamic_input_size
from mmsafas.faces import detection as detect
from mmsafas.inference import preprocessing
from mmsafas.inference.backends.bundle import YUNET, Bundle, write_bundle_metadata
from mmsafas.inference.backends.bundled_yunet import BundledYuNet
from mmsafas.media.images import read_image
from tests.support import compose_frame, draw_portrait


def test_bundled_yunet_any_image_size_matches_opencv(wide_bundle, yunet):
    metadata = Bundle(wide_bundle).metadata
    save_with_dynamic_input_size(yunet, wide_bundle / YUNET)
    write_bundle_metadata(wide_bundle, metadata)
    inferencer, opencv_yunet = FASInferencer(wide_bundle), detect.YuNet(yunet)
    bundled_yunet = inferencer.create_preprocessor().detector
    assert isinstance(bundled_yunet, BundledYuNet)
    frame = compose_frame(
        (draw_portrait(0, 200), 0, 9), (draw_portrait(2, 70), 250, 90), size=(333, 217)
    )
    actual, expected = (
        [[*f.box, f.confidence] for f in d.detect(frame)] for d in (bundled_yunet, opencv_yunet)
    )
    assert len(actual) == 2 and bundled_yunet.detect(compose_frame()) == []
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    shutil.copy(yunet, wide_bundle / YUNET)  # as in a format 1 bundle
    write_bundle_metadata(wide_bundle, metadata)
    assert FASInferencer(wide_bundle)(frame)[0]["box"] == inferencer(frame)[0]["box"]


@pytest.mark.parametrize(("side", "reductions"), [(1500, [4]), (800, [4, 2]), (400, [4, 1])])
def test_inferencer_large_jpeg_decodes_at_smallest_sufficient_scale(
    wide_bundle, monkeypatch, side, reductions
):
    face = cv2.resize(draw_portrait(), (side, side), interpolation=cv2.INTER_CUBIC)
    (tag := Image.Exif())[0x0112] = 6
    jpeg = encode_photo(
        np.rot90(compose_frame((face, 300, 200), size=(2560, 1920))), "JPEG", exif=tag, quality=95
    )
    inferencer, used_reductions = FASInferencer(wide_bundle, detector="mtcnn"), []
    (expected,) = inferencer(read_image(jpeg))

    def record_reduction(source, reduction=1):
        used_reductions.append(reduction)
        return read_image(source, reduction)

    monkeypatch.setattr(preprocessing, "read_image", record_reduction)
    monkeypatch.setattr("mmsafas.inference.inputs.read_image", record_reduction)
    (result,) = inferencer(jpeg)
    assert used_reductions == reductions and result["box"] == pytest.approx(
        expected["box"], abs=side / 30
    )
    assert result["live_score"] == pytest.approx(expected["live_score"], abs=0.01)
