"""Photos and videos as bytes, in the formats that users bring. The tests use these too."""

import io

import av
import pillow_heif
from PIL import Image

_FAST_OPTIONS = {"libx264": {"preset": "superfast"}, "libvpx": {"deadline": "realtime", "b": "2M"}}


def encode_photo(rgb, image_format, **options):
    file, photo = io.BytesIO(), Image.fromarray(rgb)
    if image_format == "HEIF":
        pillow_heif.from_pillow(photo).save(file, **options)
    else:
        photo.save(file, image_format, **options)
    return file.getvalue()


def encode_video(frames, container="mp4", codec="libx264", times=None, adjust=None, **options):
    """Encode RGB frames at 30 frames per second.

    Args:
        frames: Arrays of shape ``(height, width, 3)``.
        container: FFmpeg's name of the file format.
        codec: FFmpeg's name of the encoder.
        times: Timestamps in 1/30 s. An MP4 hides frames with negative ones, as after a trim.
        adjust: Called with the stream before anything is written.
        options: Options of the container.
    """
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=30)
        settings = stream.codec_context
        settings.height, settings.width = frames[0].shape[:2]
        settings.pix_fmt = {"mjpeg": "yuvj420p", "gif": "rgb8"}.get(codec, "yuv420p")
        settings.options = _FAST_OPTIONS.get(codec, {"b": "2M"})
        if adjust:
            adjust(stream)
        for time, rgb in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
            frame.pts = time
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


def concatenate_videos(*videos):
    """Concatenate MP4 videos of equal size without re-encoding."""
    file, offset = io.BytesIO(), 0
    with av.open(file, "w", format="mp4") as output:
        for index, video in enumerate(videos):
            with av.open(io.BytesIO(video)) as source:
                if index == 0:
                    stream = output.add_stream_from_template(source.streams.video[0])
                for packet in (packet for packet in source.demux() if packet.size):
                    packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                    packet.stream = stream
                    output.mux(packet)
                offset += source.streams.video[0].duration
    return file.getvalue()
