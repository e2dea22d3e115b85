import io
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import ColorTrc

from benchmarks.media import concatenate_videos, encode_photo, encode_video
from mmsafas.faces.clip import detect_media_type
from mmsafas.media import video as video_module
from mmsafas.media.images import MediaDecodeError
from mmsafas.media.video import read_video, sample_video
from tests.support import draw_moving_face, draw_portrait, write_video

FACE = draw_portrait(side=96)[:, :80].copy()
FORMATS = [
    *(("mp4", "libx264"), ("matroska", "libx264"), ("mpegts", "libx264"), ("flv", "libx264")),
    *(("h264", "libx264"), ("webm", "libvpx"), ("avi", "mjpeg")),
]


def draw_brightness_ramp(frame_count):
    """Return frames whose brightness is proportional to their index."""
    return [
        np.full((32, 32, 3), 250 * index // frame_count, np.uint8) for index in range(frame_count)
    ]


def get_relative_positions(frames):
    return np.array([frame.image.mean() / 250 for frame in frames])


@pytest.mark.parametrize(("container", "codec"), FORMATS)
@pytest.mark.parametrize(("frame_count", "segment_count"), [(5, 5), (60, 16), (1200, 40)])
def test_sample_video_any_format_yields_one_frame_per_segment(
    container, codec, frame_count, segment_count
):
    positions = get_relative_positions(
        sample_video(encode_video(draw_brightness_ramp(frame_count), container, codec), 16)
    )
    if container == "h264" and frame_count == 1200:  # no timestamps, so 25 frames per second
        segment_count = 48
    assert len(positions) == segment_count
    assert (
        np.abs(positions - (np.arange(segment_count) + 0.5) / segment_count).max()
        < 0.5 / segment_count + 0.02
    )


def test_sample_video_long_video_seeks(monkeypatch):
    decoded, decode = [], video_module.Video.decode

    def record_decoded_frames(*arguments):
        for frame in decode(*arguments):
            decoded.append(frame.pts)
            yield frame

    monkeypatch.setattr(video_module.Video, "decode", record_decoded_frames)

    def set_keyframe_interval(stream):
        stream.codec_context.gop_size = 30

    video = encode_video(draw_brightness_ramp(300), adjust=set_keyframe_interval)
    frames = list(sample_video(concatenate_videos(*[video] * 30), 16))
    assert len(frames) == 300 and frames[-1].number > 8900 and len(decoded) < 900


def test_sample_video_concatenated_streams_covers_both():
    halves = (
        encode_video(half, "mpegts")
        for half in (draw_brightness_ramp(200)[:100], draw_brightness_ramp(200)[100:])
    )
    positions = get_relative_positions(sample_video(b"".join(halves), 16))
    assert positions == pytest.approx((np.arange(16) + 0.5) / 16, abs=0.02)


def test_decoding_trimmed_video_skips_discarded_frames():
    data = encode_video(draw_brightness_ramp(90), times=range(-60, 30))
    assert (
        len(list(read_video(data))) == 30
        and get_relative_positions(sample_video(data, 16)).min() > 0.65
    )


@pytest.mark.parametrize("options", [{}, {"live": "1"}])
def test_decoding_variable_rate_webm_reaches_last_frame(options):
    data = encode_video(
        draw_brightness_ramp(40), "webm", "libvpx", [*range(20), *range(20, 200, 9)], **options
    )
    assert (
        len(list(read_video(data))) == 40
        and get_relative_positions(sample_video(data, 16))[-1] > 0.9
    )


def encode_with_audio(frames, seconds):
    file = io.BytesIO()
    with av.open(file, "w", format="matroska") as output:
        audio = output.add_stream("pcm_s16le", rate=8000, layout="mono")
        if frames:
            source = av.open(io.BytesIO(encode_video(frames, "matroska")))
            video = output.add_stream_from_template(source.streams.video[0])
            for packet in (packet for packet in source.demux() if packet.size):
                packet.stream = video
                output.mux(packet)
        for second in range(seconds):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), layout="mono")
            silence.sample_rate, silence.pts = 8000, 8000 * second
            output.mux(audio.encode(silence))
    return file.getvalue()


def test_decoding_longer_audio_succeeds_and_audio_only_raises():
    assert len(list(read_video(encode_with_audio(draw_brightness_ramp(30), 5)))) == 30
    assert len(list(sample_video(encode_with_audio(draw_brightness_ramp(30), 50), 16))) == 16
    with pytest.raises(MediaDecodeError, match="no video stream"):
        list(read_video(encode_with_audio([], 1)))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_read_video_display_matrix_is_applied_once(degrees, mirrored):
    image = FACE.copy()
    image[:30, :20] = 255
    data = encode_video([image], adjust=lambda s: s.set_display_rotation(degrees, hflip=mirrored))
    expected = np.rot90(image, degrees // 90)[:, :: -1 if mirrored else 1]
    ((_, decoded_image),) = read_video(data)
    assert np.abs(decoded_image.astype(float) - expected).mean() < 5


def encode_hdr_video(rgb, color_trc):
    """Encode SDR ``rgb`` as 10-bit BT.2020 with white at 203 nits, by the formulas of BT.2100."""
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * (rgb / 255) ** 2.4 @ np.transpose(to_bt2020) + 1e-9
    if color_trc == ColorTrc.SMPTE2084:
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (nits / 1000 @ [[0.2627], [0.6780], [0.0593]]) ** (-1 / 6)
        log_part = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), log_part)
    frame = av.VideoFrame.from_ndarray((65535 * signal).astype(np.uint16), format="rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace=9, dst_color_range=1)  # BT.2020
    with av.open(file := io.BytesIO(), "w", format="mp4") as output:
        stream = output.add_stream("libx264", 30, {"crf": "10"})
        settings = stream.codec_context
        settings.width, settings.height, settings.pix_fmt = frame.width, frame.height, "yuv420p10le"
        settings.colorspace, settings.color_primaries, settings.color_trc = 9, 9, color_trc
        output.mux(stream.encode(frame) + stream.encode())
    return file.getvalue()


@pytest.mark.parametrize(
    "color_trc", [ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084], ids=["hlg", "pq"]
)
def test_read_video_hdr_gives_sdr_colors(color_trc):
    ((_, image),) = read_video(encode_hdr_video(FACE, color_trc))
    assert np.abs(image.astype(float) - FACE).mean() < 5


def test_read_video_non_square_pixels_are_resampled():
    def set_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert next(read_video(encode_video([FACE], adjust=set_wide_pixels)))[1].shape == (96, 120, 3)


@pytest.mark.parametrize(("container", "codec"), [("matroska", "libx264"), ("avi", "mjpeg")])
@pytest.mark.parametrize("frame_count", [300, 1500])
def test_sample_video_truncated_file_raises(container, codec, frame_count):
    data = encode_video(draw_brightness_ramp(frame_count), container, codec)
    with pytest.raises(MediaDecodeError, match="cut short"):
        list(sample_video(data[: len(data) // 2], 16))


def test_read_video_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.ts").write_bytes(encode_video([FACE] * 5, "mpegts"))
    for name, text in {
        "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n",
        "list.mp4": "ffconcat version 1.0\nfile a.ts\n",
    }.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(MediaDecodeError, match="not an image or a video"):
            list(read_video(tmp_path / name))


def test_detect_media_type_wrong_suffix_uses_content(tmp_path):
    for name, data, media_type in (
        ("a.mp4", encode_photo(FACE, "HEIF"), "photo"),
        ("b.jpg", encode_video([FACE] * 3), "video"),
        ("c.gif", encode_photo(FACE, "GIF"), "photo"),
        ("d.gif", encode_video(draw_brightness_ramp(3), "gif", "gif"), "video"),
        ("e.png", b"text", None),
    ):
        (tmp_path / name).write_bytes(data)
        assert detect_media_type(tmp_path / name) == media_type


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_read_video_rotation_metadata_is_applied_once(tmp_path, degrees):
    frames = draw_moving_face()
    indices, decoded = zip(
        *read_video(write_video(tmp_path / "a.mov", frames, turn=degrees), 5), strict=True
    )
    assert indices == (0, 5, 10)
    assert np.abs(np.array(decoded, float) - frames[::5]).mean() < 4


@pytest.mark.parametrize("suffix", [".avi", ".mp4", ".mkv"])
def test_read_video_truncated_file_raises(tmp_path, suffix):
    path = write_video(tmp_path / f"a{suffix}", draw_moving_face(frames=60))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(MediaDecodeError, match="cut short"):
        list(read_video(path))
