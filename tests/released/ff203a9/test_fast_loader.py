"""FastLoader's new arguments, and the new formats and workloads through it and `inspect`."""

import itertools
import json

import numpy as np
import pytest

import feedbench

WORDS = {"[UNK]": 0, "a": 1, "b": 2, "c": 3}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": WORDS, "unk_token": "[UNK]"},
}
VOC = """<annotation><filename>0.jpg</filename><object><name>cat</name><bndbox>
<xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>4</ymax></bndbox></object></annotation>"""


def photos(**arguments):
    return feedbench.FastLoader("photos/train", rank=0, world_size=1, **arguments)


def only_batch(data, **arguments):
    [batch] = feedbench.FastLoader(data, rank=0, world_size=1, **arguments)
    return batch


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.fixture
def jpeg(user):
    return (user.folder / "photos/train/cat/0.jpg").read_bytes()


@pytest.fixture
def text(user):
    rows = [json.dumps({"question": each}) for each in ("a b c", "c")]
    files = {"rows.jsonl": "\n".join(rows), "tokenizer.json": json.dumps(TOKENIZER)}
    write(user.folder / "text", files)
    return "text/rows.jsonl"


@pytest.fixture
def video(user):
    av = pytest.importorskip("av")
    (user.folder / "videos/waving").mkdir(parents=True)
    with av.open("videos/waving/0.mp4", "w") as file:
        stream = file.add_stream("mpeg4", rate=25, width=64, height=48)
        for level in range(32):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), level * 8, np.uint8), "rgb24")
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return "videos"


def test_validation_is_in_order_and_the_same_in_each_epoch(user):
    loader = photos(train=False, size=32, as_tuple=("id", "image"))
    [(order, images)] = loader
    assert (order.tolist(), images.shape) == ([*range(8)], (8, 32, 32, 3))
    loader.set_epoch(1)
    [(_, again)] = loader
    assert np.array_equal(again, images)


def test_uint8_leaves_out_the_normalising_that_mean_and_std_set(user):
    [levels] = photos(size=32, dtype="uint8")
    [scaled] = photos(size=32, mean=(0.1, 0.2, 0.3), std=(0.5, 0.5, 0.25))
    assert levels["image"].dtype == np.uint8
    expected = (levels["image"] / 255 - (0.1, 0.2, 0.3)) / (0.5, 0.5, 0.25)
    assert np.allclose(scaled["image"], expected, rtol=0, atol=0.02)


def test_a_transform_gets_each_crop_and_a_generator_of_its_own(user):
    def paint(image, rng):
        assert (image.shape, image.dtype) == ((32, 32, 3), np.uint8)
        return np.full_like(image, rng.integers(256))

    [one], [two] = (photos(size=32, dtype="uint8", transform=paint, workers=n) for n in (1, 2))
    assert np.array_equal(one["image"], two["image"])
    assert [len(np.unique(image)) for image in one["image"]] == [1] * 8
    assert len(np.unique(one["image"])) > 1


def test_repeat_goes_on_to_the_next_epoch(user):
    loader, expected = photos(size=32, batch_size=4), []
    for epoch in (0, 1):
        loader.set_epoch(epoch)
        expected += ids(loader)
    assert ids(itertools.islice(photos(size=32, batch_size=4).repeat(), 4)) == expected


def test_a_state_is_a_few_integers_that_resume_the_epoch(user):
    loader, resumed = (photos(size=32, batch_size=2, workers=n) for n in (1, 2))
    loader.set_epoch(3)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    assert (state["epoch"], {type(value) for value in state.values()}) == (3, {int})
    resumed.load_state_dict(state)
    rest = ids(resumed)
    assert (len(rest), rest) == (3, ids(batches))


def test_field_and_data_root_settle_a_manifest(user):
    write(user.folder, {"lists/scans.csv": "scan,grade\ncat/0.jpg,4\ndog/1.jpg,7\n"})
    hints = {"field": ["image=scan", "label=grade"], "data_root": "photos/train"}
    assert sorted(only_batch("lists/scans.csv", **hints)["label"]) == [4, 7]


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_images_in_a_table(kind, jpeg):
    import pyarrow as pa
    import pyarrow.parquet

    table = pa.table({"image": [{"bytes": jpeg, "path": None}] * 2, "label": [4, 7]})
    writer = pyarrow.parquet.ParquetWriter if kind == "parquet" else pa.ipc.new_stream
    with writer(f"rows.{kind}", table.schema) as file:
        file.write_table(table)
    assert sorted(only_batch(f"rows.{kind}")["label"]) == [4, 7]


@pytest.mark.parametrize(
    "labels",
    [
        {"images/0.xml": VOC},
        {"labels/0.txt": "0 0.5 0.5 0.5 0.5\n", "classes.txt": "cat\n"},
    ],
    ids=["voc", "yolo"],
)
def test_boxes_beside_images(labels, jpeg, user):
    write(user.folder / "boxes", {"images/0.jpg": jpeg} | labels)
    assert only_batch("boxes", workload="detect")["classes"].tolist() == [[0] + [-1] * 99]


def test_text_is_tokenized_cut_and_padded(text):
    batch = only_batch(text, workload="text", field="text=question", length=2)
    rows = zip(batch["input_ids"], batch["attention_mask"], strict=True)
    assert sorted(tokens[mask > 0].tolist() for tokens, mask in rows) == [[1, 2], [3]]


def test_packed_text_starts_its_positions_at_each_document(text):
    batch = only_batch(text, workload="text", field="text=question", length=4, batching="packed")
    [tokens], [positions] = batch["input_ids"].tolist(), batch["position_ids"].tolist()
    assert sorted(zip(tokens, positions, strict=True)) == [(1, 0), (2, 1), (3, 0), (3, 2)]


def test_a_token_files_sample_is_a_window(user):
    np.save("tokens.npy", np.arange(16, dtype=np.uint16))
    rows = only_batch("tokens.npy", workload="text", length=8)["input_ids"].tolist()
    assert sorted(rows) == [[*range(8)], [*range(8, 16)]]


def test_a_video_gives_clips_of_16_frames(video):
    batch = only_batch(video, workload="video")
    assert (batch["video"].shape, batch["label"].tolist()) == ((2, 16, 112, 112, 3), [0, 0])


@pytest.mark.slow
def test_inspect_counts_tokens(text, user):
    found = user.json("inspect", text, "--field=text=question")
    assert (found["samples"], found["tokens"]) == (2, 4)


@pytest.mark.slow
def test_inspect_counts_videos_and_frames(video, user):
    found = user.json("inspect", video)
    assert (found["samples"], found["videos"], found["frames"]) == (2, 1, {"waving/0.mp4": 32})


@pytest.mark.slow
def test_the_docs_training_loop(user, written):
    loop = (written / "docs/fastloader_training.py").read_text().replace("range(90)", "range(2)")
    shown = "print(type(images).__module__, *images.shape, *labels.shape)"
    output = user.run(user.python, "-c", f"rank, world_size = 1, 2\n{loop}\n{shown}")
    assert output.split() == "torch 4 3 224 224 4".split()
