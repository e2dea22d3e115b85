import base64
import io

import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.media import encode_photo
from mmsafas import deploy
from mmsafas.deploy import FASInferencer, LiveJudge
from mmsafas.errors import UserError
from mmsafas.faces.channel_order import has_swapped_channels
from mmsafas.faces.crop import Box
from tests.support import compose_frame, draw_portrait, write_image

RGB = compose_frame((draw_portrait(0, 220), 30, 10), size=(320, 240))
BGR = np.ascontiguousarray(RGB[..., ::-1])
CROP = draw_portrait(0, 220)[44:187, 53:167]
PNG = encode_photo(CROP, "PNG")


def test_inferencer_bgr_array_without_channel_order_is_error(inferencer):
    results = inferencer(BGR) + inferencer(CROP[..., ::-1], cropped=True)
    results.append(LiveJudge(inferencer).update(BGR))
    assert [result["decision"] for result in results] == ["error"] * 3
    assert all("channel_order" in result["reason"] for result in results)


def test_inferencer_channel_order_applies_to_arrays_alone(bundle):
    bgr_inferencer = FASInferencer(bundle, channel_order="bgr")
    expected, blue = FASInferencer(bundle, channel_order="rgb")([RGB, BGR])
    inputs = [BGR, cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA), Image.fromarray(RGB)]
    scores = [result["live_score"] for result in bgr_inferencer(inputs)]
    assert scores == [expected["live_score"]] * 3 and blue["live_score"] is not None
    np.testing.assert_array_equal(bgr_inferencer.visualize(BGR, expected)[-9:], RGB[-9:])
    with pytest.raises(UserError, match=r"channel_order must be .* got 'BGR'"):
        FASInferencer(bundle, channel_order="BGR")


@pytest.mark.parametrize("skin", [(235, 195, 170), (190, 140, 105), (70, 48, 38)])
def test_has_swapped_channels_accepts_any_skin_tone_and_light(skin):
    frame, face = np.full((120, 160, 3), 120, np.uint8), Box(50, 20, 110, 100)
    frame[20:100, 50:110] = skin
    assert has_swapped_channels(frame[..., ::-1].copy(), face)
    for light in [(1, 1, 1), (1, 0.8, 0.5), (0.3, 0.6, 1)]:
        assert not has_swapped_channels((frame * light).astype(np.uint8), face)
    assert not has_swapped_channels(frame[..., [1, 1, 1]].copy(), face)


def test_inferencer_string_is_never_decoded_or_echoed(inferencer):
    text = base64.b64encode(PNG).decode()
    for result in inferencer([text, f"data:image/png;base64,{text}"], cropped=True):
        assert result["decision"] == "error" and "Base64(text)" in result["reason"]
        assert text[:40] not in str(result)


def test_inferencer_base64_input_is_never_a_path(inferencer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "face").write_bytes(PNG)
    text = base64.b64encode(PNG).decode()
    valid = [text, f"data:image/png;base64,{text}", base64.urlsafe_b64encode(PNG).decode()]
    invalid = ["face", str(tmp_path / "face"), ".", text[:999], "A", "", ["face"], None, "é"]
    inputs = [io.BytesIO(PNG), *map(deploy.Base64, valid + invalid)]
    expected, *results = inferencer(iter(inputs), cropped=True)
    scores = [result["live_score"] for result in results[:3]]
    assert scores == pytest.approx([expected["live_score"]] * 3, abs=1e-6)
    assert {result["decision"] for result in results[3:]} == {"error"}
    assert [result["input"] for result in results] == [f"<input {n}>" for n in range(1, 13)]


def test_infer_unreadable_input_exits_nonzero_after_all_results(cli, bundle, tmp_path, capsys):
    image_path = write_image(tmp_path / "a.png", CROP)
    message = cli("infer", bundle, tmp_path / "missing.jpg", image_path, "--cropped", fails=True)
    first, second, _ = capsys.readouterr().out.splitlines()
    assert "1 of 2 inputs" in message
    assert first.startswith("error") and second.startswith(("live", "spoof"))
