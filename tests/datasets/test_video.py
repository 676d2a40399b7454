"""A video's clips: seeking gives the frames that decoding from the start does."""

import av
import numpy as np
import pytest

from feedbench import UsageError
from feedbench.datasets.codecs import video
from tests.support import stores
from tests.support.stores import film, inspected, records, warnings_of, write_files


def record_film(path, codec, frames=70, gaps=False, **muxing):
    scene = np.asarray(stores.picture(0, 256, 64))
    with av.open(str(path), "w", options=muxing) as container:
        quiet = {"x265-params": "log-level=none"}
        stream = container.add_stream(codec, 30, {"g": "24", **quiet}, width=96, height=64)
        for number in range(frames):
            frame = av.VideoFrame.from_ndarray(scene[:, 2 * number :][:, :96].copy(), "rgb24")
            frame.pts = number + gaps * (number // 5) * 3
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "gaps"),
    [
        ("a.mp4", "libx264", False),
        ("a.mkv", "libx264", True),
        ("a.mp4", "libx265", False),
        ("a.webm", "libvpx-vp9", False),
    ],
)
def test_clips_in_any_order_are_the_videos_frames(tmp_path, name, codec, gaps):
    path = record_film(tmp_path / name, codec, gaps=gaps)
    with av.open(str(path)) as container:
        sides = {"width": video.WIDTH, "height": video.HEIGHT, "format": "rgb24"}
        frames = np.stack([frame.to_ndarray(**sides) for frame in container.decode(video=0)])
    clips = records(path, tmp_path)
    assert (len(clips), inspected(path).frames) == (4, {name: 70})
    for at in (3, 1, 2, 0, 1, 3, 3):
        assert np.array_equal(video.decode(clips[at]["video"]), frames[16 * at :][:16]), at


def test_a_video_too_short_for_a_clip_is_said(tmp_path):
    found = inspected(write_files(tmp_path, {"long.mp4": film(64), "short.mp4": film(10)}))
    assert (found.videos, found.samples, found.bad_files) == (2, 4, [])
    assert "short.mp4 has 10 frames" in warnings_of(found)
    with pytest.raises(UsageError, match="10 frames, too few for a clip of 16"):
        inspected(tmp_path / "short.mp4")


@pytest.mark.parametrize(
    ("name", "muxing"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})]
)
def test_a_truncated_video_gets_its_cause(tmp_path, name, muxing):
    content = record_film(tmp_path / name, "libx264", **muxing).read_bytes()
    files = {name: content[: len(content) * 3 // 4], "whole.mp4": film(64)}
    found = inspected(write_files(tmp_path, files))
    assert found.samples == 4
    assert name in found.bad_files[0] and "truncated" in found.bad_files[0]


def test_a_playlist_named_as_a_video_is_not_followed(tmp_path):
    files = {"whole.mp4": film(64), "list.mp4": "ffconcat version 1.0\nfile whole.mp4\n"}
    found = inspected(write_files(tmp_path, files))
    assert found.samples == 4
    assert "list.mp4: expected an MP4, MKV or WebM video" in found.bad_files[0]
