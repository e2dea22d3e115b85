"""Video decoding to upright uint8 RGB frames. PyAV is imported on first use."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import chain, count, dropwhile
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmsafas.media.images import MediaDecodeError, is_underexposed, open_media

MAX_FRAME_PIXELS = 8192 * 4320
MAX_CLIP_SECONDS = 300

_INDEXED_FORMATS = ("mov", "matroska", "avi", "asf", "flv", "mxf")
#: Formats whose header has no duration, and whose timestamps may restart.
_STREAMED_FORMATS = ("mpegts", "mpeg", "ogg", "dv")
#: Formats without timestamps, or in which every frame depends on the previous one.
_SEQUENTIAL_FORMATS = ("h264", "hevc", "gif", "apng", "webp_anim")
# Only self-contained formats and no protocols, so a playlist cannot open another file or host.
_OPTIONS = {
    "format_whitelist": ",".join(_INDEXED_FORMATS + _STREAMED_FORMATS + _SEQUENTIAL_FORMATS),
    "protocol_whitelist": "none",
    "max_pixels": str(MAX_FRAME_PIXELS),
}


class Frame(NamedTuple):
    """One frame of an input.

    Attributes:
        number: The frame's index in its clip.
        image: uint8 RGB, ``(height, width, 3)``.
        seconds: The duration of the clip segment that the frame represents.
        may_be_bgr: True for an array whose channel order was not specified.
    """

    number: int
    image: np.ndarray
    seconds: float = 0.0
    may_be_bgr: bool = False


class Timeline(NamedTuple):
    """A video's first timestamp and duration in seconds, and its frames per second."""

    start: float
    seconds: float
    rate: float
    can_seek: bool


class Video:
    """A single-pass reader of a container's main video stream, created by ``open_video``."""

    def __init__(self, container: Any) -> None:
        from av.stream import Disposition
        from av.video.reformatter import VideoReformatter

        streams = [
            stream
            for stream in container.streams.video
            if stream.codec_context and not stream.disposition & Disposition.attached_pic
        ]
        if not streams:
            raise MediaDecodeError("the file holds no video stream")
        self._container, self._reformatter = container, VideoReformatter()
        self._stream = stream = max(streams, key=lambda s: (s.frames != 1, _count_pixels(s)))
        if _count_pixels(stream) > MAX_FRAME_PIXELS:
            raise MediaDecodeError(
                f"the video is past the limit of {MAX_FRAME_PIXELS:,} pixels a frame"
            )
        stream.codec_context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        stream.codec_context.thread_count = max(1, cv2.getNumThreads())
        self._format = container.format.name.partition(",")[0]
        self._rate = float(stream.average_rate or stream.guessed_rate or 25)
        self._start = float((stream.start_time or 0) * stream.time_base)
        self._last_packet_end = 0.0
        self.corrupt_packet_count = 0

    def _read_packets(self) -> Iterator[Any]:
        """Yield the remaining video packets, and record where the longest stream ends."""
        for packet in self._container.demux():
            if (time := _get_packet_time(packet)) is not None:
                end = time + float((packet.duration or 0) * packet.time_base)
                self._last_packet_end = max(self._last_packet_end, end)
            if packet.stream_index == self._stream.index and packet.size:
                yield packet

    def _seek(self, time: float) -> bool:
        import av

        try:
            self._container.seek(round(time / self._stream.time_base), stream=self._stream)
        except av.FFmpegError:  # some containers reject a time after their last keyframe
            return False
        return True

    def decode(self, keyframe: float | None = None) -> Iterator[Any]:
        """Yield PyAV frames from the start, or from the keyframe at ``keyframe`` seconds."""
        import av

        packets = self._read_packets()
        if keyframe is not None:
            # Streamed formats seek by decoding timestamp, which precedes the presentation time.
            self._seek(keyframe - (1 if self._format in _STREAMED_FORMATS else 0))
            packets = dropwhile(lambda packet: not _is_keyframe_from(packet, keyframe), packets)
        for packet in chain(packets, [None]):  # None drains the decoder
            try:
                yield from self._stream.codec_context.decode(packet)
            except av.InvalidDataError:  # for example, a recording that starts between keyframes
                self.corrupt_packet_count += 1

    def get_frame_time(self, frame: Any) -> float:
        return float((frame.best_effort_timestamp or 0) * self._stream.time_base)

    def find_keyframe(self, time: float) -> float | None:
        """Return the time of the keyframe that a seek to ``time`` reaches, without decoding."""
        packets = self._read_packets() if self._seek(time) else ()
        return next((_get_packet_time(packet) for packet in packets if packet.is_keyframe), None)

    def measure_timeline(self) -> Timeline:
        """Compute the timeline from the packets, since the header's duration may be wrong."""
        declared_end = self._get_declared_end()
        is_tail_only = declared_end > self._start + 30 and self._seek(declared_end - 10)
        times = [
            _get_packet_time(packet) for packet in self._read_packets() if not packet.is_discard
        ]
        self.check_complete()
        if not times:
            raise MediaDecodeError("the video has no readable frame")
        timestamps = [time for time in times if time is not None]
        if is_tail_only and timestamps:
            end = max(timestamps) + 1 / self._rate
            return Timeline(self._start, end - self._start, self._rate, True)
        steps = np.diff(timestamps)
        has_jumps = self._format not in _INDEXED_FORMATS and (np.abs(steps) > 5).any()
        is_sequential = self._format in _SEQUENTIAL_FORMATS
        if is_sequential or has_jumps or (steps < -1).any() or len(set(timestamps)) < 2:
            return Timeline(0, len(times) / self._rate, self._rate, False)
        rate = (len(times) - 1) / (max(timestamps) - min(timestamps))
        return Timeline(min(timestamps), len(times) / rate, rate, True)

    def _get_declared_end(self) -> float:
        if self._format == "avi":  # FFmpeg scales an AVI's duration down to the size of the file
            return self._stream.frames * float(self._stream.time_base)
        return (self._container.duration or 0) / 1e6 if self._format in _INDEXED_FORMATS else 0.0

    def check_complete(self) -> None:
        """Raise if the packets ended early. FFmpeg reads a truncated file without an error."""
        actual_end, declared_end = self._last_packet_end, self._get_declared_end()
        if actual_end < 0.9 * declared_end - 2 / self._rate:
            raise MediaDecodeError(
                f"the video is cut short: {actual_end:.1f} of {declared_end:.1f} s are there"
            )

    def _convert_to_rgb(self, frame: Any) -> np.ndarray:
        """Return 8-bit RGB. HLG and PQ frames are converted to SDR with BT.709 primaries."""
        from av.video.reformatter import ColorPrimaries, ColorTrc

        if frame.color_trc not in (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084):
            return self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        reformatter, lock = _get_hdr_reformatter(frame.color_trc, frame.width, frame.height)
        sdr = {"dst_color_trc": ColorTrc.BT709, "dst_color_primaries": ColorPrimaries.BT709}
        with lock:
            return reformatter.reformat(frame, format="rgb24", threads=1, **sdr).to_ndarray()

    def convert_for_display(self, frame: Any) -> np.ndarray:
        """Return SDR, progressive RGB with square pixels and the display matrix applied."""
        rgb = self._convert_to_rgb(frame)
        aspect = float(self._stream.sample_aspect_ratio or 1)
        width = round(frame.width * aspect) if 1 / 3 < aspect < 3 else frame.width
        if frame.interlaced_frame or width != frame.width:
            rgb = cv2.resize(rgb[::2] if frame.interlaced_frame else rgb, (width, frame.height))
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
            if abs(b) > abs(a):
                rgb, a, d = cv2.transpose(rgb), c, b
            if a < 0 or d < 0:
                rgb = cv2.flip(rgb, -1 if a < 0 and d < 0 else int(a < 0))
        return rgb


@lru_cache(maxsize=8)
def _get_hdr_reformatter(color_trc: int, width: int, height: int) -> tuple[Any, threading.Lock]:
    """Return the reformatter that all videos with these properties share, and its lock.

    A reformatter takes seconds to build its color table, and rebuilds it if a property changes.
    """
    from av.video.reformatter import VideoReformatter

    return VideoReformatter(), threading.Lock()


if hasattr(os, "register_at_fork"):  # another thread may have held a reformatter's lock
    os.register_at_fork(after_in_child=_get_hdr_reformatter.cache_clear)


def _count_pixels(stream: Any) -> int:
    return stream.codec_context.width * stream.codec_context.height


def _get_packet_time(packet: Any) -> float | None:
    ticks = packet.dts if packet.pts is None else packet.pts
    return None if ticks is None else float(ticks * packet.time_base)


def _is_keyframe_from(packet: Any, time: float) -> bool:
    return packet.is_keyframe and (_get_packet_time(packet) or 0) >= time


@contextmanager
def open_video(source: Path | bytes) -> Iterator[Video]:
    """Open a video by its content. FFmpeg errors in the block become ``MediaDecodeError``."""
    try:
        import av
    except ModuleNotFoundError:
        raise MediaDecodeError(
            "not a photo; reading a video needs av, which is not installed"
        ) from None
    with open_media(source) as file, ExitStack() as stack:
        # Without a `name` attribute, FFmpeg detects the format from the content alone.
        unnamed_file: Any = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
        try:
            container = av.open(unnamed_file, "r", options=_OPTIONS)
        except av.FFmpegError, OSError, ValueError:
            raise MediaDecodeError("not an image or a video, or cut short") from None
        try:
            yield Video(stack.enter_context(container))
        except MediaDecodeError:
            raise
        except (av.FFmpegError, OSError, ValueError, ArithmeticError) as error:
            raise MediaDecodeError("the video is damaged or cut short") from error


def read_video(source: Path | bytes, every: int = 1) -> Iterator[tuple[int, np.ndarray]]:
    """Yield ``(index, image)`` for each ``every``-th frame, decoding one frame at a time."""
    with open_video(source) as video:
        index = -1
        for index, frame in enumerate(video.decode()):
            if index % every == 0:
                yield index, video.convert_for_display(frame)
        video.check_complete()
        if index < 0:
            raise MediaDecodeError("the video has no readable frame")


def sample_video(source: Path | bytes, min_frames: int) -> Iterator[Frame]:
    """Yield one frame from each of at least ``min_frames`` equal segments of at most one second.

    The frame is the segment's middle one, or a keyframe, which is cheaper to decode.

    Raises:
        MediaDecodeError: The video is corrupt, or longer than ``MAX_CLIP_SECONDS``.
    """
    # Seeking flushes the decoder, so a second reader checks first whether a seek saves decoding.
    with open_video(source) as video, open_video(source) as lookahead:
        start, seconds, rate, can_seek = lookahead.measure_timeline()
        if round(seconds) > MAX_CLIP_SECONDS:
            raise MediaDecodeError(
                f"the video lasts {seconds:.0f} s, past the limit of {MAX_CLIP_SECONDS} s"
            )
        requested_count = max(min_frames, math.ceil(seconds - 1e-3))
        segment_count = max(1, min(requested_count, round(seconds * rate)))
        duration = seconds / segment_count
        frames, time, indices = video.decode(), -math.inf, count()

        def get_time(frame: Any) -> float:
            """Call once for each decoded frame, since a stream without timestamps counts them."""
            return video.get_frame_time(frame) if can_seek else next(indices) / rate

        for segment in range(segment_count):
            begin = start + segment * duration
            target, end = begin + (duration - 1 / rate) / 2 - 1e-3, begin + duration
            if time >= target:  # variable frame rate: the previous frame covers this segment
                continue
            keyframe = lookahead.find_keyframe(target) if can_seek and duration * rate > 4 else None
            if keyframe is not None and max(time, start) < keyframe < end:
                frames = video.decode(keyframe)
                target = keyframe - 1e-3 if keyframe >= begin else target
            corrupt_before = video.corrupt_packet_count
            for frame in frames:
                if (time := get_time(frame)) >= target:
                    break
            is_lost = not target <= time < end and video.corrupt_packet_count > corrupt_before
            if is_lost or (time < target and segment < max(1, segment_count - 2)):
                raise MediaDecodeError(f"the video is damaged at {begin - start:.1f} s")
            if time < target:
                continue
            image = video.convert_for_display(frame)
            # An illuminator may light only alternate frames. The next segment keeps its frame.
            if duration * rate >= 2 and is_underexposed(image) and (frame := next(frames, None)):
                next_image, next_time = video.convert_for_display(frame), get_time(frame)
                if not is_underexposed(next_image):
                    image, time = next_image, next_time
            yield Frame(round((time - start) * rate), image, duration)
