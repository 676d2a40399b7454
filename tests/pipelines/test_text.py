"""The text workload, from each of its formats."""

import gzip
import json
import pickle
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedbench
from feedbench import UsageError
from feedbench.datasets.codecs.images import as_bytes
from tests.support import stores
from tests.support.stores import COUNT, TOKENIZER, document, inspected, token_ids, write_files

ROWS = [{"id": index, "text": document(index)} for index in range(COUNT)]
LINES = [*map(json.dumps, ROWS)]
IDS = [*map(token_ids, range(COUNT))]


def loader(data, **settings):
    return feedbench.FastLoader(data, workload="text", **settings)


def rows_of(batches):
    """Each sample's tokens without the padding, in the order of their ids."""
    rows = {
        int(sample): ids[mask == 1].tolist()
        for batch in batches
        for sample, ids, mask in zip(
            *map(batch.get, ("id", "input_ids", "attention_mask")), strict=True
        )
    }
    return [rows[sample] for sample in sorted(rows)]


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n",
        "\n".join(LINES).encode("utf-16"),
        json.dumps(ROWS, indent=2),
        "\n".join(json.dumps(row | {"score": float("nan")}) for row in ROWS),
    ],
)
def test_json_lines_as_people_save_them(tmp_path, content):
    write_files(tmp_path, {"a.jsonl": content, "tokenizer.json": TOKENIZER})
    assert rows_of(loader(tmp_path / "a.jsonl", batch_size=4)) == IDS
    assert inspected(tmp_path / "a.jsonl").tokens == sum(map(len, IDS))


def test_what_cannot_be_guessed_is_asked_for(tmp_path):
    content = "\n".join(LINES).replace('"text"', '"question"')
    path = write_files(tmp_path, {"a.jsonl": content, "words.txt": TOKENIZER}) / "a.jsonl"
    with pytest.raises(UsageError, match=r"has: id, question.* --field text=KEY"):
        loader(path)
    with pytest.raises(UsageError, match="--set tokenizer=FILE"):
        loader(path, field="text=question")
    with pytest.raises(UsageError, match=r"a\.jsonl cannot be read as a tokenizer"):
        loader(path, field="text=question", tokenizer=str(path))
    assert rows_of(loader(path, field="text=question", tokenizer=f"{tmp_path}/words.txt")) == IDS


@pytest.mark.parametrize("line", ['{"text": null}', '{"text": "w1', "[1, 2]"])
def test_a_bad_row_is_named_by_its_line(tmp_path, line):
    content = "\n".join([LINES[0], "", line, LINES[1]])
    found = inspected(write_files(tmp_path, {"a.jsonl": content, "tokenizer.json": TOKENIZER}))
    assert found.samples == 2
    assert "a.jsonl, line 3: expected" in found.bad_files[0]


def test_a_stray_byte_outside_the_document_does_no_harm(tmp_path):
    found = inspected(
        write_files(tmp_path, {"a.jsonl": LINES[0].encode() + b'\n{"\xff": 1, "text": ""}'})
    )
    assert (found.samples, found.keys) == (2, ["id", "text"])


def llm_c(ids):
    return (
        struct.pack("<3I", 20240520, 1, len(ids)).ljust(1024, b"\0") + ids.astype("<u2").tobytes()
    )


def npy(ids):
    return as_bytes(ids.astype("i4"))


@pytest.mark.parametrize(
    ("name", "vocabulary", "saved"),
    [
        ("a.bin", 50_257, lambda ids: ids.astype("u2").tobytes()),
        ("a.bin", 4, lambda ids: ids.astype("u2").tobytes()),
        ("a.bin", 128_256, lambda ids: ids.astype("u4").tobytes()),
        ("a.bin", 50_257, lambda ids: ids.astype("i8").tobytes()),
        ("a.bin", 50_257, llm_c),
        ("a.npy", 50_257, npy),
    ],
)
def test_a_token_file_gives_each_token_once(tmp_path, name, vocabulary, saved):
    # Low ids are the common ones in any tokenizer.
    ids = (np.random.default_rng(0).random(1000) ** 2 * vocabulary).astype(int)
    rows = rows_of(loader(write_files(tmp_path, {name: saved(ids)}) / name, length=64))
    assert [len(row) for row in rows] == [64] * 15 + [40]
    assert np.concatenate(rows).tolist() == ids.tolist()


def test_bucketing_and_packing_keep_every_token_and_spare_padding(tmp_path):
    lengths = np.random.default_rng(0).integers(1, 100, 600)
    lines = (json.dumps({"input_ids": [at + 1] * int(count)}) for at, count in enumerate(lengths))
    path = write_files(tmp_path, {"a.jsonl": "\n".join(lines)})
    padding = {}
    for batching in ("padded", "bucketed", "packed"):
        batches = list(loader(path, batching=batching, length=128, batch_size=8))
        assert np.bincount(np.concatenate(rows_of(batches)))[1:].tolist() == lengths.tolist()
        masks = np.concatenate([batch["attention_mask"].ravel() for batch in batches])
        padding[batching] = 1 - masks.mean()
    assert padding["padded"] > 0.35 and padding["bucketed"] < 0.05 and padding["packed"] < 0.05
    for ids, places in zip(batches[0]["input_ids"], batches[0]["position_ids"], strict=True):
        starts = np.flatnonzero(np.diff(ids, prepend=0) * ids)
        assert np.flatnonzero((places == 0) & (ids > 0)).tolist() == starts.tolist()


def test_a_long_document_is_cut_to_the_length(tmp_path):
    assert rows_of(loader(stores.jsonl(tmp_path), length=3)) == [ids[:3] for ids in IDS]


def test_the_decoded_cache_follows_the_tokenizer(tmp_path):
    assert rows_of(loader(stores.jsonl(tmp_path), cache="decoded")) == IDS
    (tmp_path / "tokenizer.json").write_text(TOKENIZER.replace('"w1": 1,', '"w1": 100,'))
    assert rows_of(loader(tmp_path, cache="decoded"))[0] == [100]


def saved_rows(folder, name, rows):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), folder / name)
    return write_files(folder, {"a.jsonl": "\n".join(map(json.dumps, rows))}) / name


PADDED = [
    {"input_ids": [5, 6, 0, 0], "attention_mask": [1, 1, 0, 0]},
    {"input_ids": [9, 9, 7], "attention_mask": [0, 0, 1]},
]


@pytest.mark.parametrize("cache", ["none", "decoded"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_stored_attention_mask_is_kept(tmp_path, name, cache):
    [batch] = loader(saved_rows(tmp_path, name, PADDED), cache=cache)
    order = np.argsort(batch["id"])
    assert batch["input_ids"][order].tolist() == [[5, 6, 0, 0], [9, 9, 7, 0]]
    assert batch["attention_mask"][order].tolist() == [[1, 1, 0, 0], [0, 0, 1, 0]]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_packing_leaves_out_stored_padding(tmp_path, name):
    [batch] = loader(saved_rows(tmp_path, name, PADDED), batching="packed", length=4)
    assert batch["input_ids"].tolist() == [[5, 6, 7, 0]]
    assert batch["attention_mask"].tolist() == [[1, 1, 1, 0]]


def test_a_mask_of_another_length_is_a_bad_row(tmp_path):
    path = saved_rows(tmp_path, "a.jsonl", [*PADDED, PADDED[0] | {"attention_mask": [1]}])
    assert "line 3: expected an attention_mask of 4 values" in inspected(path).bad_files[0]


@pytest.mark.parametrize("cache", ["none", "decoded"])
@pytest.mark.parametrize("key", ["text", "input_ids"])
def test_packing_keeps_every_token_of_a_long_document(tmp_path, key, cache):
    rng = np.random.default_rng(0)
    documents = [rng.integers(1, 100, count).tolist() for count in (5, 100, 32, 33, 1, 64)]
    rows = [{key: " ".join(f"w{n}" for n in ids) if key == "text" else ids} for ids in documents]
    write_files(tmp_path, {"tokenizer.json": TOKENIZER})
    pieces = []
    for batch in loader(
        saved_rows(tmp_path, "a.jsonl", rows), batching="packed", length=32, cache=cache
    ):
        is_token = batch["attention_mask"] == 1
        starts = np.flatnonzero(batch["position_ids"][is_token] == 0)
        pieces += [each.tolist() for each in np.split(batch["input_ids"][is_token], starts[1:])]
    wanted = [ids[at : at + 32] for ids in documents for at in range(0, len(ids), 32)]
    assert sorted(pieces) == sorted(wanted)


@pytest.mark.parametrize("first", [640, 1152, 35615])
def test_a_token_file_may_start_like_a_pickle_or_gzip(tmp_path, first):
    for seed in range(20):
        ids = np.append(first, np.random.default_rng(seed).random(300) ** 3 * 50_257).astype("u2")
        ids.tofile(tmp_path / "a.bin")
        assert rows_of(loader(tmp_path / "a.bin")) == [ids.tolist()]


WEIGHTS = np.random.default_rng(0).normal(0, 0.02, 4096)


@pytest.mark.parametrize(
    "content",
    [
        *(WEIGHTS.astype(kind).tobytes() for kind in ("f2", "f4", "f8")),
        np.abs(WEIGHTS).astype("f4").tobytes(),
        WEIGHTS.astype("f4").view("u2")[1::2].tobytes(),
        *(pickle.dumps({"weights": WEIGHTS}, version) for version in (2, 3, 4, 5)),
        gzip.compress(WEIGHTS.tobytes()),
    ],
    ids="half single double positive bfloat pickle2 pickle3 pickle4 pickle5 gzip".split(),
)
def test_weights_beside_a_token_file_are_not_tokens(tmp_path, content):
    stores.token_file(write_files(tmp_path, {"model.bin": content}))
    found = inspected(tmp_path)
    assert found.samples == COUNT
    assert "model.bin: expected token ids" in found.bad_files[0]
