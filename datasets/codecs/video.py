"""Find a video's clips, and decode one, with PyAV."""

import io
import os
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from feedbench.datasets.codecs import images
from feedbench.datasets.stores import files

FRAMES = 16
HEIGHT, WIDTH = 128, 171  # As torchvision's video models scale a frame, whatever its shape.
# Other demuxers would follow a playlist to any file or host that it names.
_ONLY_FILES = {"format_whitelist": "mov,matroska", "protocol_whitelist": "file"}
_CAN_SKIP = ("h264", "hevc")  # These let `skip_frame` change between packets.
_MOST_IDLE = 4
_SEGMENT = b"\x18\x53\x80\x67"


class ClipTimes(NamedTuple):
    """A clip's stream, and the times of its first and last frames and of the keyframe it needs."""

    stream: int
    keyframe: int
    first: int
    last: int


class Clip(NamedTuple):
    """`content` is the whole file if it has been fetched, and otherwise empty."""

    path: bytes
    content: bytes
    place: ClipTimes


class ClipIndex(NamedTuple):
    frames: int
    size: int
    places: list[ClipTimes]
    choice: str  # Which stream is read, if there are several.


def contents(path: bytes, content: bytes) -> ClipIndex:
    """Return a video's clips, from its packets. Nothing is decoded."""
    size = len(content) or files.size(path)
    if _declared_size(content[:256] or files.head(path, 256)) > size:
        raise ValueError("expected a whole video, but it is truncated")
    with _as_damage(), _opened(path, content) as container:
        if not (stream := container.streams.best("video")) or not stream.codec_context:
            raise ValueError("expected a video stream that FFmpeg can decode, but it has none")
        if stream.width * stream.height > images.MAX_PIXELS:
            raise ValueError(f"expected frames of at most {images.MAX_PIXELS:,} pixels")
        times, keyframes, packets, is_cut = set[int](), [], 0, False
        for packet in container.demux(stream):
            if packet.size and packet.pts is not None:
                packets, is_cut = packets + 1, is_cut or packet.is_corrupt
                if packet.is_keyframe:
                    keyframes.append(packet.pts)
                if not packet.is_discard:  # An edit list hides some frames.
                    times.add(packet.pts)
        listed = len(stream.index_entries) if stream.frames else 0
        if is_cut or packets < min(stream.frames, listed):
            raise ValueError(f"expected a whole video, but it is truncated after {packets} frames")
        has_others = len(container.streams.video) > 1
        choice = f"that of {stream.width} x {stream.height}" if has_others else ""
        number = stream.index
    keyframes.sort()
    frames = sorted(time for time in times if keyframes and time >= keyframes[0])
    firsts, lasts = frames[::FRAMES], frames[FRAMES - 1 :: FRAMES]
    places = [
        ClipTimes(number, keyframes[bisect_right(keyframes, first) - 1], first, last)
        for first, last in zip(firsts, lasts, strict=False)
    ]
    return ClipIndex(len(frames), size, places, choice)


def _declared_size(head: bytes) -> int:
    """Return the size that a Matroska file claims, or 0. FFmpeg reads a cut one as a short one."""
    at = head.find(_SEGMENT) + len(_SEGMENT)
    if not head.startswith(b"\x1a\x45\xdf\xa3") or not len(_SEGMENT) < at < len(head):
        return 0
    width = 9 - head[at].bit_length()
    unknown = 2 ** (7 * width) - 1  # As in a recording that was written to a pipe.
    size = int.from_bytes(head[at : at + width]) & unknown
    return 0 if size == unknown else at + width + size


def _opened(path: bytes, content: bytes) -> Any:
    source = io.BytesIO(content) if content else f"file:{os.fsdecode(path)}"
    try:
        return av.open(source, container_options=_ONLY_FILES, metadata_errors="ignore")
    except (av.FFmpegError, OSError):
        head = content[:16] or files.head(path, 16)
        found = f"starts with {head!r}" if head else "is empty"
        if head[4:8] == b"ftyp":
            found = "is truncated or damaged: its index, the moov atom, cannot be read"
        raise ValueError(f"expected an MP4, MKV or WebM video, but it {found}") from None


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise ValueError(f"expected a whole video, but it is damaged: {error.strerror}") from None


class _Decoder:
    """An open video, which has given every frame up to the time `reached`."""

    def __init__(self, clip: Clip) -> None:
        self.video = _identity(clip)
        self._container = _opened(clip.path, clip.content)
        self._stream = self._container.streams[clip.place.stream]
        self._stream.codec_context.thread_count = 1  # Workers give the parallelism.
        self._scaler = VideoReformatter()
        self._frames: Iterator[Any] = iter(())
        self._wanted_from = 0
        self.reached: int | None = None

    def can_go_on_to(self, place: ClipTimes) -> bool:
        """Whether decoding on is no more work than seeking back to the clip's keyframe."""
        return self.reached is not None and place.keyframe <= self.reached < place.first

    def read(self, place: ClipTimes) -> images.Pixels:
        self._wanted_from = place.first
        if not self.can_go_on_to(place):
            self._container.seek(place.keyframe, stream=self._stream)
            self._frames = self._decoded()
        pixels, count = np.empty((FRAMES, HEIGHT, WIDTH, 3), np.uint8), 0
        for frame in self._frames:
            if frame.is_corrupt or frame.pts is None or frame.pts > place.last:
                break
            if frame.pts >= place.first:
                pixels[count], count = self._upright(frame), count + 1
            if count == FRAMES:
                self.reached = frame.pts
                return pixels
        raise ValueError(f"expected {FRAMES} whole frames, but it is damaged after {count}")

    def _upright(self, frame: Any) -> images.Pixels:
        """Return the frame scaled, and turned as a player turns a phone's video."""
        quarters = round(frame.rotation / 90) % 4
        size = (HEIGHT, WIDTH) if quarters % 2 else (WIDTH, HEIGHT)
        pixels = self._scaler.reformat(frame, *size, "rgb24", threads=1).to_ndarray()
        return np.rot90(pixels, quarters) if quarters else pixels

    def _decoded(self) -> Iterator[Any]:
        codec = self._stream.codec_context
        for packet in self._container.demux(self._stream):
            if codec.name in _CAN_SKIP:  # Before the clip, only frames that others need matter.
                is_early = packet.pts is not None and packet.pts < self._wanted_from
                codec.skip_frame = "NONREF" if is_early else "DEFAULT"
            yield from packet.decode()

    def close(self) -> None:
        # Break the cycle through the generator, so that this object is freed at once.
        self._frames = iter(())
        self._container.close()


_idle: list[_Decoder] = []
_lock = threading.Lock()


def _identity(clip: Clip) -> tuple[Any, ...]:
    if clip.content:
        return clip.path, len(clip.content), clip.content[-64:]
    status = os.stat(clip.path)
    return clip.path, status.st_size, status.st_mtime_ns


def decode(clip: Clip) -> images.Pixels:
    """Return frames x height x width x RGB. A clip that follows the last one needs no seek."""
    video = _identity(clip)
    with _lock:
        own = [each for each in _idle if each.video == video]
        ahead = [each for each in own if each.can_go_on_to(clip.place)]
        nearest = max(ahead, key=lambda each: each.reached or 0, default=None)
        if decoder := nearest or next(iter(own), None):
            _idle.remove(decoder)
    with _as_damage():
        decoder = decoder or _Decoder(clip)
        pixels = decoder.read(clip.place)
    with _lock:
        _idle.append(decoder)
        spare = _idle.pop(0) if len(_idle) > _MOST_IDLE else None
    if spare:
        spare.close()
    return pixels


def _close_before_fork() -> None:
    """A child would share each file's position with its parent."""
    _lock.acquire()
    while _idle:
        _idle.pop().close()


os.register_at_fork(
    before=_close_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
)
