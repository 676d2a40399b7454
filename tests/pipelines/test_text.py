"""The text workload, from each of its formats."""

import json
import struct

import numpy as np
import pytest

import feedbench
from feedbench import UsageError
from feedbench.datasets.images import as_bytes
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
