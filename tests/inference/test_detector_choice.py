import hashlib
import json
from copy import replace

import pytest
from huggingface_hub import constants

from mmsafas.deploy import FASInferencer
from mmsafas.errors import UserError
from mmsafas.faces import detection as detect
from mmsafas.inference.backends.bundle import Bundle, write_bundle_metadata
from tests.support import REPOSITORY, draw_portrait, write_image

IMAGE = draw_portrait(side=160)
REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"


@pytest.fixture(autouse=True)
def hub_cache(tmp_path, monkeypatch):
    """YuNet's directory in an empty hub cache, with the hub offline."""
    monkeypatch.delenv(detect.YUNET_VARIABLE, raising=False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(detect, "_fetch_from_hub", detect._fetch_from_hub.__wrapped__)
    monkeypatch.setattr(
        "mmsafas.inference.inferencer.load_detector", detect.load_detector.__wrapped__
    )
    return tmp_path / "hub/models--opencv--face_detection_yunet"


def write_snapshot(hub_cache, revision, content):
    """Store ``content`` as the weights of ``revision``, and point the main branch at it."""
    for name, data in (
        (f"snapshots/{revision}/{detect.YUNET_HUB[1]}", content),
        ("refs/main", revision.encode()),
    ):
        (hub_cache / name).parent.mkdir(parents=True, exist_ok=True)
        (hub_cache / name).write_bytes(data)


def record_calibration(bundle, detector):
    changes = {"threshold_origin": "calibration", "threshold_source": "APCER at most 1%"}
    write_bundle_metadata(
        bundle, replace(Bundle(bundle).metadata, threshold_detector=detector, **changes)
    )


def test_yunet_weights_newer_hub_revision_is_ignored(hub_cache, monkeypatch):
    monkeypatch.setattr(detect, "YUNET_SHA256", hashlib.sha256(b"pinned").hexdigest(), False)
    write_snapshot(hub_cache, REVISION, b"pinned")
    write_snapshot(hub_cache, "f" * 40, b"newer")
    assert detect.require_yunet_weights().read_bytes() == b"pinned"


def test_yunet_weights_wrong_checksum_raises(hub_cache):
    write_snapshot(hub_cache, REVISION, b"corrupt")
    with pytest.raises(UserError, match="expected sha256 8f2383e4"):
        detect.require_yunet_weights()


def test_inferencer_uncalibrated_context_model_reports_fallback(cli, wide_bundle, tmp_path):
    image_path = write_image(tmp_path / "a.png", IMAGE)
    assert "YuNet is unavailable, so mtcnn was used" in cli("infer", wide_bundle, image_path).out
    result = json.loads(cli("infer", wide_bundle, image_path, "--json").out)
    assert (result["detector"], result["detector_is_fallback"], result["faces"]) == ("mtcnn", 1, 1)
    assert not FASInferencer(wide_bundle, detector="mtcnn").detector_is_fallback


def test_inferencer_calibrated_model_without_yunet_raises(wide_bundle):
    with pytest.raises(UserError, match=r"cannot fetch .*MMSAFAS_YUNET"):
        FASInferencer(REPOSITORY / "tests/formats/format2/wide_calibrated.pth")(IMAGE)
    record_calibration(wide_bundle, "yunet")
    with pytest.raises(UserError, match=r"cannot fetch .*MMSAFAS_YUNET"):
        FASInferencer(wide_bundle)(IMAGE)


def test_inferencer_other_detector_drops_calibration_claim(wide_bundle):
    record_calibration(wide_bundle, "yunet")
    (result,) = FASInferencer(wide_bundle, detector="mtcnn")(IMAGE)
    assert result["threshold_source"].startswith("not calibrated for mtcnn")
    assert "APCER" not in result["threshold_source"]


def test_inferencer_recorded_detector_overrides_default(wide_bundle, hub_cache, yunet):
    write_snapshot(hub_cache, REVISION, yunet.read_bytes())
    assert FASInferencer(wide_bundle)(IMAGE)[0]["detector"] == "yunet"
    record_calibration(wide_bundle, "mtcnn")
    (result,) = FASInferencer(wide_bundle)(IMAGE)
    assert (result["detector"], result["threshold_source"]) == ("mtcnn", "APCER at most 1%")
