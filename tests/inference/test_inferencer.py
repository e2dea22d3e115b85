import io
import json
import shutil

import numpy as np
import pytest
import torch
from mmpretrain import ImageClassificationInferencer, get_model
from PIL import Image

from mmsafas import engine
from mmsafas.deploy import FASInferencer
from mmsafas.deploy.export.exporter import export
from mmsafas.formats.metadata import CropRule
from mmsafas.formats.score_files import read_scores
from mmsafas.media.images import read_image
from mmsafas.prepare.domain import prepare_domain
from tests.support import (
    Payload,
    compose_frame,
    draw_moving_face,
    draw_portrait,
    encode_image_variants,
    load_tiny_config,
    write_image,
    write_video,
)

IMAGE = compose_frame((draw_portrait(0, 300), 100, 80))


def get_scores(results):
    return [result["live_score"] for result in results]


def test_infer_one_jpeg_prints_and_draws_result(cli, finished, tmp_path):
    image_path = write_image(tmp_path / "照片, 1.JPG", IMAGE)
    text = cli("infer", finished / "final.pth", image_path).out
    result = json.loads(
        cli("infer", finished / "final.pth", image_path, "--json", "--draw", tmp_path).out
    )
    assert result["decision"] == (
        "live" if result["live_score"] >= result["threshold"] else "spoof"
    )
    assert f"{result['live_score']:.4f}" in text and "held out of the sources" in text
    left, top, right, bottom = result["box"]
    assert 150 < left < right < 350 and 100 < top < bottom < 360
    changed = (
        np.abs(read_image(tmp_path / result["drawing"]).astype(int) - read_image(image_path)).max(2)
        > 30
    )
    assert changed[top + 5 : bottom, left].all() and not changed[bottom + 20 :].any()


def test_inferencer_each_input_type_gives_same_score(inferencer, tmp_path):
    path = write_image(tmp_path / "a.png", IMAGE)
    bgr_image = Image.fromarray(IMAGE[..., ::-1])
    *equivalent, swapped = get_scores(
        inferencer([path, str(path), path.read_bytes(), Image.open(path), IMAGE, bgr_image])
    )
    assert equivalent == pytest.approx([equivalent[0]] * 5, abs=1e-6) and swapped != pytest.approx(
        equivalent[0], abs=1e-5
    )


@pytest.mark.parametrize("variant", encode_image_variants(IMAGE[:8, :8]))
def test_inferencer_image_variant_matches_decoded_array(inferencer, variant):
    data, decoded = encode_image_variants(IMAGE)[variant]
    expected, *results = inferencer([decoded, data, Image.open(io.BytesIO(data))])
    for result in results:
        assert result["box"] == pytest.approx(expected["box"], abs=4)
        assert result["live_score"] == pytest.approx(expected["live_score"], abs=2e-3)


def test_inferencer_invalid_input_returns_error_result(inferencer, root, tmp_path):
    attack = next(root.glob("sim_m/crops/*replay*"))
    invalid = [
        b"junk",
        b"",
        IMAGE[:9, :9],
        IMAGE / 255,
        np.zeros((4, 50, 50, 3), np.uint8),
        None,
        tmp_path,
        "gone.mp4",
    ]
    live, spoof, no_face, *errors = inferencer(
        [IMAGE, attack, compose_frame(), *invalid], batch_size=3
    )
    assert {live["decision"], spoof["decision"]} <= {"live", "spoof"}
    assert live["live_score"] == pytest.approx(inferencer(IMAGE)[0]["live_score"], abs=1e-6)
    assert (no_face["decision"], no_face["live_score"]) == ("no_face", None)
    assert [(r["decision"], r["live_score"], bool(r["reason"])) for r in errors] == [
        ("error", None, True)
    ] * 8


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_inferencer_non_finite_score_is_error(checkpoint, value):
    content = torch.load(checkpoint)
    content["state_dict"]["head.biases"].fill_(value)
    torch.save(content, checkpoint)
    assert FASInferencer(checkpoint)(IMAGE)[0]["decision"] == "error"


def test_inferencer_several_faces_reports_largest(inferencer):
    (result,) = inferencer(
        compose_frame((draw_portrait(1, 160), 0, 0), (draw_portrait(0, 320), 300, 100))
    )
    assert result["faces"] == 2 and result["box"][0] > 300


def test_inferencer_repeated_calls_do_not_reload_weights(checkpoint):
    inferencer = FASInferencer(checkpoint)
    checkpoint.unlink()
    (score,) = set(
        get_scores(inferencer(draw_portrait(side=90), cropped=True)[0] for _ in range(100))
    )
    assert 0 < score < 1


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_inferencer_benchmark_clips_matches_test_loop(tmp_path, backbone):
    for domain, first in (("a", 4), ("b", 0)):
        for n in range(first, first + 4):
            frames = draw_moving_face(n, 31)
            frames[15] = compose_frame(size=(320, 240))  # the middle frame has no face
            write_video(tmp_path / domain / ("live", "spoof")[n % 2] / f"{n}.avi", frames)
        rule = CropRule(margin=0.2)
        prepare_domain("folder", tmp_path / domain, tmp_path / "root" / domain, rule, workers=1)
    options = {"model.backbone.model_name": backbone, "eval_frames": 3}
    cfg, final = (
        load_tiny_config(tmp_path / "root", tmp_path, options, target="b"),
        tmp_path / "final.pth",
    )
    engine.train(cfg)
    engine.test(cfg, final)
    export(final, tmp_path / "bundle")
    expected = read_scores(tmp_path / "test_b/scores.csv").score
    assert np.ptp(expected) > 1e-4
    for model in (final, tmp_path / "bundle"):
        np.testing.assert_allclose(
            get_scores(FASInferencer(model, benchmark_clips=True)(tmp_path / "b")),
            expected,
            atol=1e-6,
        )


def test_inferencer_crop_directory_as_clip_matches_validation_score(root, finished, tmp_path):
    inferencer = FASInferencer(finished / "final.pth", quality_gate=False, benchmark_clips=True)
    for crop in sorted(root.glob("sim_m/crops/*"))[:3]:
        shutil.copy(crop, tmp_path)
    epoch = json.loads((finished / "metrics.json").read_text())["epoch"]
    expected = read_scores(finished / f"scores/epoch_{epoch:04d}_target.csv").score[0]
    assert get_scores(inferencer(tmp_path, cropped=True, clips=True)) == pytest.approx(
        [expected], abs=1e-6
    )
    assert len(inferencer(tmp_path, cropped=True)) == 3


def test_upstream_inferencer_face_crop_gives_same_score(inferencer, finished, tmp_path):
    crop = str(write_image(tmp_path / "crop.png", draw_portrait(side=90)))
    model = get_model(str(finished / "safas_ocim.py"), pretrained=str(finished / "final.pth"))
    (upstream,) = ImageClassificationInferencer(model)(crop)
    assert upstream["pred_scores"][1] == pytest.approx(
        get_scores(inferencer(crop, cropped=True))[0], abs=1e-6
    )
    assert upstream["pred_class"] in ("live", "spoof")


def test_infer_untrusted_checkpoint_fails_without_running_code(cli, checkpoint, tmp_path):
    marker, modified = tmp_path / "ran", torch.load(checkpoint)
    modified["mmsafas"]["model"]["backbone"] = {"type": "io.open", "file": str(marker), "mode": "w"}
    for content, message in (
        (modified, "no registered part"),
        ({"state_dict": Payload(marker)}, "not loaded"),
        ({"state_dict": {}}, "not an mmsafas checkpoint"),
    ):
        torch.save(content, checkpoint)
        assert message in cli("infer", checkpoint, "a.jpg", fails=True)
        assert "error" in cli("convert", checkpoint, "--out", tmp_path / "out.pth", fails=True)
    checkpoint.write_bytes(checkpoint.read_bytes()[:100])
    assert "not a checkpoint" in cli("infer", checkpoint, "a.jpg", fails=True)
    assert "not an mmsafas bundle" in cli("infer", tmp_path, "a.jpg", fails=True)
    assert not marker.exists()
