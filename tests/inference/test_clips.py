import io

import av
import numpy as np
import pytest

from benchmarks.media import encode_photo, encode_video
from tests.inference.mock_faces import draw_frame
from tests.support import write_image

LIVE, ATTACK = draw_frame((0.95, 10)), draw_frame((0.01, 10))


def test_inferencer_short_attack_in_long_video_is_spoof(mock_inferencer):
    frames = [LIVE] * 200 + [ATTACK] * 3 + [LIVE] * 37

    def disable_scene_cuts(stream):
        stream.codec_context.options |= {"sc_threshold": "0"}

    video = encode_video(frames, times=range(0, 3600, 15), adjust=disable_scene_cuts)
    (result,) = mock_inferencer(video)
    assert (result["decision"], result["frames_scored"]) == ("spoof", 120)
    assert 200 <= result["frame"] < 203


def test_inferencer_short_attack_in_long_image_sequence_is_spoof(mock_inferencer, tmp_path):
    for index in range(120):
        write_image(tmp_path / f"{index}.png", ATTACK if index in (50, 51) else LIVE)
    (result,) = mock_inferencer(tmp_path, clips=True)
    assert (result["decision"], result["frames_scored"]) == ("spoof", 120)


def test_inferencer_clip_past_length_limit_is_error(mock_inferencer, tmp_path):
    png = encode_photo(LIVE, "PNG")
    for index in range(1001):
        (tmp_path / f"{index}.png").write_bytes(png)
    video = encode_video([LIVE] * 31, times=range(0, 9300, 300))
    results = mock_inferencer([video, tmp_path], clips=True)
    assert [result["decision"] for result in results] == ["error"] * 2
    assert "310 s, past the limit of 300 s" in results[0]["reason"]
    assert "1001 images, past the limit of 1000" in results[1]["reason"]


def concatenate_vp8(videos):
    """Return one WebM whose frame size changes at a keyframe, as a browser's recorder writes."""
    file, frame_count = io.BytesIO(), 0
    with av.open(file, "w", format="webm") as output:
        sources = [av.open(io.BytesIO(video)) for video in videos]
        stream = output.add_stream_from_template(sources[0].streams.video[0])
        for packet in (packet for source in sources for packet in source.demux() if packet.size):
            packet.pts = packet.dts = round(frame_count / 30 / packet.time_base)
            packet.stream, frame_count = stream, frame_count + 1
            output.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize("factors", [(1, 2), (2, 1)])
def test_inferencer_frame_size_change_keeps_decision(mock_inferencer, factors):
    frame = draw_frame((0.95, 90))
    halves = ([frame.repeat(factor, 0).repeat(factor, 1)] * 6 for factor in factors)
    (result,) = mock_inferencer(concatenate_vp8(encode_video(h, "webm", "libvpx") for h in halves))
    assert (result["decision"], result["coverage"]) == ("live", 1)


@pytest.mark.parametrize("frame_count", [32, 48])
@pytest.mark.parametrize("phase", [0, 1])
def test_inferencer_flickering_lamp_uses_lit_frames(mock_inferencer, frame_count, phase):
    frames = [LIVE // 10 if index % 2 == phase else LIVE for index in range(frame_count)]
    assert mock_inferencer(encode_video(frames))[0]["decision"] == "live"


def test_inferencer_dark_frames_reason_names_light(mock_inferencer):
    inputs = [encode_video([LIVE, LIVE // 10] * 4), LIVE // 10, np.full_like(LIVE, 160)]
    results = mock_inferencer(inputs)
    assert [result["decision"] for result in results] == ["no_face"] * 3
    assert ["light" in result["reason"] for result in results] == [True, True, False]
