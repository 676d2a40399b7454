"""What `fast` skips must not change a sample, nor hide damage."""

import io
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import feedbench
from feedbench.datasets.codecs import images, masks, partial_jpeg
from feedbench.model.errors import Unsupported
from feedbench.pipelines.readers.fast import png, shortcuts, turbojpeg
from feedbench.pipelines.task import workload_of
from tests.support import stores
from tests.support.prerequisites import lacking
from tests.support.stores import encoded, picture

PNGS = [
    (encoded(picture(0), "PNG"), png.COLOUR, images.decode),
    (encoded(picture(1).convert("RGBA"), "PNG"), png.COLOUR, images.decode),
    (stores.mask(0), png.IDS, masks.decode),
    (stores.mask(1), png.IDS, masks.decode),
]


def spans(length):
    ends = st.lists(st.integers(0, length), min_size=2, max_size=2, unique=True)
    return ends.map(lambda pair: slice(*sorted(pair)))


@given(case=st.sampled_from(PNGS), rows=spans(64), columns=spans(96), strip=st.integers(1, 4000))
def test_a_window_of_a_png_is_that_of_the_whole(case, rows, columns, strip):
    content, types, decode = case
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(png, "_STRIP_BYTES", strip)
        window = png.Png.of(content, types).window(rows, columns)
    assert np.array_equal(window, decode(content)[rows, columns])


@given(st.integers(8, len(PNGS[0][0]) - 1), st.booleans())
def test_a_damaged_png_gives_no_window_even_above_the_damage(at, is_cut):
    content = bytearray(PNGS[0][0])
    content[at] ^= 1
    found = png.Png.of(bytes(content[:at] if is_cut else content), png.COLOUR)
    assert not found or found.window(slice(0, 1), slice(0, 1)) is None


def test_without_the_quick_codecs_a_png_is_decoded_whole(tmp_path, monkeypatch):
    stores.write_files(tmp_path, {"a.png": PNGS[0][0]})
    (quick,) = feedbench.FastLoader(tmp_path)
    monkeypatch.setattr(png, "IS_AVAILABLE", False)
    monkeypatch.delattr(png, "isal_zlib")
    np.testing.assert_equal(list(feedbench.FastLoader(tmp_path)), [quick])


@pytest.fixture(scope="module")
def with_turbojpeg():
    try:
        turbojpeg.library()
    except feedbench.UsageError as error:
        lacking(str(error))


@pytest.mark.usefixtures("with_turbojpeg")
@pytest.mark.parametrize(
    "options",
    [{"subsampling": 0}, {"subsampling": 1}, {}, {"progressive": True}, {"restart_marker_rows": 1}],
)
def test_decoding_only_the_crop_gives_the_same_pixels(options):
    picture(0, 101, 67).save(file := io.BytesIO(), "JPEG", **options)
    work, record = workload_of("classify", {"size": 64}), {"image": file.getvalue()}
    load, _ = shortcuts.of(work, "cropped")
    for sample in range(200):
        draws = work.random_draws(0, 0, sample)
        assert np.array_equal(load(draws, None, record)["image"], work.load(record, draws)["image"])


@pytest.mark.usefixtures("with_turbojpeg")
def test_a_jpeg_that_lost_its_middle_is_named_by_the_cropping_decoder(tmp_path):
    whole = stores.jpeg(0)
    stores.write_files(tmp_path, {"holed.jpg": whole[: len(whole) // 2] + whole[-2:]})
    with pytest.raises(ValueError, match=r"holed\.jpg: expected a whole image"):
        list(feedbench.FastLoader(tmp_path, decode="cropped", train=False))


@pytest.mark.parametrize(
    ("workload", "decode"), [("classify", "exact"), ("classify", "cropped"), ("segment", "exact")]
)
def test_untidy_images_give_the_workloads_own_pixels(untidy, workload, decode, request):
    if decode == "cropped":
        request.getfixturevalue("with_turbojpeg")
    work = workload_of(workload, {})
    load, _ = shortcuts.of(work, decode)
    paths = [each for each in untidy.glob("[cH]*/**/[!.]*.*") if each.suffix != ".db"]
    for sample, path in enumerate(paths * 3):
        height, width = images.size(content := path.read_bytes())
        record = {"image": content, "mask": stores.mask(sample, width, height), "label": 1}
        draws = work.random_draws(0, 0, sample)
        np.testing.assert_equal(load(draws, None, record), work.load(record, draws), path.name)
    assert len(paths) == 12


def test_a_png_that_is_damaged_inside_is_named(tmp_path):
    content = PNGS[0][0]
    stores.write_files(tmp_path, {"holed.png": content[:500] + bytes(500) + content[1000:]})
    with pytest.raises(ValueError, match=r"holed\.png: expected a whole image"):
        list(feedbench.FastLoader(tmp_path))


@pytest.mark.parametrize(("side", "factor"), [(300, 1), (200, 2), (100, 4), (50, 8)])
@pytest.mark.parametrize("crop", [(16, 40, 400, 480), (101, 163, 400, 480)])
def test_a_scaled_decode_is_the_crop_at_a_smaller_size(side, factor, crop):
    smooth = picture(0, 32, 25).resize((643, 501), Image.Resampling.BICUBIC)
    smooth.save(file := io.BytesIO(), "JPEG", quality=95)
    top, left, rows, columns = crop
    wanted = smooth.crop((left, top, left + columns, top + rows)).reduce(factor)
    pixels = partial_jpeg.decode_roughly(file.getvalue(), (501, 643), crop, side)
    assert np.abs(pixels.astype(int) - wanted).mean() < 2 + factor


@pytest.mark.slow
@pytest.mark.usefixtures("with_turbojpeg")
def test_the_result_says_how_jpegs_were_decoded(tmp_path):
    options = {"data": stores.yolo(tmp_path), "epochs": 1, "step_time": 0}
    results = [feedbench.run("fast", workload=each, **options) for each in ("classify", "detect")]
    assert [each.scenario.settings["decode"] for each in results] == ["cropped", "exact"]


@pytest.mark.parametrize("has_library", [False, True])
def test_a_loader_decodes_only_the_crop_if_it_can(tmp_path, monkeypatch, request, has_library):
    if has_library:
        request.getfixturevalue("with_turbojpeg")
    else:
        monkeypatch.setattr(turbojpeg, "library", Mock(side_effect=Unsupported("absent")))
    monkeypatch.setattr(turbojpeg, "of_this_thread", used := Mock(wraps=turbojpeg.of_this_thread))
    stores.write_files(tmp_path, {"a.jpg": stores.jpeg(0)})
    batches = list(feedbench.FastLoader(tmp_path))
    assert used.called == has_library
    np.testing.assert_equal(batches, list(feedbench.FastLoader(tmp_path, decode="exact")))
