"""Photos and videos that a camera stored on their side."""

import io
import json
import subprocess

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from feedbench import FastLoader
from feedbench.datasets.codecs import images
from tests.support import stores
from tests.support.stores import inspected, voc_xml, warnings_of, write_files


def photo(orientation, kind="JPEG"):
    """Return the file, its size when upright, and the box of the white patch that it then shows."""
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[8:24, 8:40] = 255
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(file, kind, exif=exif)
    shown = ImageOps.exif_transpose(Image.open(file))
    return file.getvalue(), shown.size, shown.convert("L").point(lambda v: v > 128).getbbox()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_an_image_is_turned_as_pillow_turns_it(orientation, kind):
    encoded = photo(orientation, kind)[0]
    wanted = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(encoded))), int)
    assert np.abs(images.decode(images.upright(encoded)) - wanted).max() <= 2


def yolo(size, box):
    (width, height), (left, top, right, bottom) = size, box
    centre = (left + right) / 2 / width, (top + bottom) / 2 / height
    return {
        "a.txt": "0 {} {} {} {}".format(*centre, (right - left) / width, (bottom - top) / height)
    }


def voc(size, box):
    return {"a.xml": voc_xml([("patch", *box)], size=size)}


def coco(size, box):
    image = {"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}
    bbox = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
    return {
        "a.json": json.dumps({"images": [image], "annotations": [{"image_id": 1, "bbox": bbox}]})
    }


def level_in_box(data, **options):
    [batch] = FastLoader(data, workload="detect", dtype="uint8", **options)
    top, left, bottom, right = batch["boxes"][0, 0].round().astype(int)
    return batch["image"][0, top:bottom, left:right].mean()


@pytest.mark.filterwarnings("ignore:Images are turned")
@pytest.mark.parametrize("cache", ["none", "decoded"])
@pytest.mark.parametrize(
    ("labels", "orientation"), [*((yolo, each) for each in range(1, 9)), (voc, 6), (coco, 8)]
)
def test_boxes_drawn_on_the_upright_photo_hold_their_object(tmp_path, labels, orientation, cache):
    encoded, size, box = photo(orientation)
    write_files(tmp_path, {"a.jpg": encoded} | labels(size, box))
    assert level_in_box(tmp_path, cache=cache) > 235
    assert ("turned by their EXIF" in warnings_of(inspected(tmp_path))) == (labels is not yolo)


@pytest.mark.parametrize("labels", [voc, coco])
def test_boxes_drawn_on_the_stored_pixels_hold_their_object(tmp_path, labels):
    write_files(tmp_path, {"a.jpg": photo(6)[0]} | labels(*photo(1)[1:]))
    assert level_in_box(tmp_path) > 235


def rotated_film(path, degrees):
    with av.open(io.BytesIO(stores.film(16))) as source, av.open(str(path), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees)
        for packet in source.demux():
            if packet.dts is not None:
                packet.stream = stream
                copy.mux(packet)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_video_is_turned_as_ffmpeg_plays_it(tmp_path, degrees):
    from feedbench.datasets.codecs import video

    path = rotated_film(tmp_path / "a.mp4", degrees)
    options = f"-v error -s {video.WIDTH}x{video.HEIGHT} -f rawvideo -pix_fmt rgb24 -".split()
    played = np.frombuffer(subprocess.check_output(["ffmpeg", "-i", path, *options]), np.uint8)
    [record] = stores.records(path, tmp_path)
    assert np.abs(video.decode(record["video"]).ravel() - played.astype(int)).mean() < 4
