"""`fast` tokenizes only the start of a long document, which must not change its tokens."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedbench
from feedbench.datasets.codecs import tokens
from feedbench.pipelines.readers.fast import documents
from tests.support.stores import write_files

PIECES = [*"ab Z1.\n\té\u0301Σ中😀", "the ", "cat", "  ", "'s", " 're", "<end>", "ΟΣ "]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=60).map("".join)
# Bytes are spelled with the first characters, and a space as Ġ. Any two of these may merge.
ALPHABET = sorted({*map(chr, range(324)), *"".join(PIECES), *"".join(PIECES).lower()})
MERGES = [[first, second] for first in "Ġ atehĊ'" for second in "Ġ atehs"]
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
BERT = {"type": "BertNormalizer", "strip_accents": None, "lowercase": True}
BERT |= {"clean_text": True, "handle_chinese_chars": True}


def saved(folder, splitter, normalizer=None, added=None, **flags):
    """Write the file itself, since 1.x of the library has no trainers."""
    vocab = {each: at for at, each in enumerate([*ALPHABET, *map("".join, MERGES)])}
    token = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    spec = {
        "version": "1.0",
        "model": {"type": "BPE", "vocab": vocab, "merges": MERGES},
        "pre_tokenizer": splitter,
        "normalizer": normalizer,
        "added_tokens": [token | flags | {"id": len(vocab), "content": added}] if added else [],
    }
    write_files(folder, {"tokenizer.json": "\ufeff" + json.dumps(spec)})
    return str(folder / "tokenizer.json")


@pytest.fixture(
    scope="module",
    params=[
        ((BYTES, None, "<end>"), {}),
        ((BYTES | {"add_prefix_space": True}, {"type": "NFC"}, "  "), {}),
        ((BYTES, None, "<end>"), {"lstrip": True, "single_word": True}),
        (({"type": "Whitespace"}, {"type": "Lowercase"}), {}),
        (({"type": "WhitespaceSplit"}, {"type": "NFC"}), {}),
        (({"type": "BertPreTokenizer"}, BERT, "<end>"), {}),
    ],
)
def by_words(request, tmp_path_factory):
    parts, flags = request.param
    return saved(tmp_path_factory.mktemp("words"), *parts, **flags)


@given(texts=st.lists(TEXTS, max_size=4), length=st.integers(1, 40), guess=st.integers(0, 4))
def test_the_kept_tokens_are_those_of_the_whole(by_words, texts, length, guess):
    assert documents.can_stop_early(by_words)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "_CHARACTERS_A_TOKEN", guess)
        starts = documents.encode_starts(texts, by_words, length)
    wholes = tokens.encode(texts, by_words) if texts else []
    np.testing.assert_equal([each[:length] for each in starts], [each[:length] for each in wholes])


@pytest.mark.parametrize(
    ("parts", "flags"),
    [
        ((None,), {}),
        (({"type": "Metaspace", "replacement": "_", "split": False},), {}),
        ((BYTES | {"use_regex": False},), {}),
        ((BYTES, {"type": "Strip", "strip_left": True, "strip_right": True}), {}),
        ((BYTES, None, "the cat"), {}),
        ((BYTES, None, "cat"), {"rstrip": True}),
        ((BYTES, None, " cat"), {"single_word": True}),
    ],
)
def test_a_tokenizer_that_looks_across_words_gets_the_whole(tmp_path, parts, flags):
    assert not documents.can_stop_early(saved(tmp_path, *parts, **flags))


def test_the_loader_leaves_the_rest_of_a_long_document(tmp_path, monkeypatch):
    text, path = "the cat " * 1000, saved(tmp_path, BYTES)
    write_files(tmp_path, {"a.jsonl": json.dumps({"text": text})})
    loader = feedbench.FastLoader(tmp_path / "a.jsonl", workload="text", length=20)
    encode, seen = tokens.loaded(str(path)), []
    monkeypatch.setattr(
        tokens, "loaded", lambda _: lambda texts: seen.extend(texts) or encode(texts)
    )
    (batch,) = loader
    assert np.array_equal(batch["input_ids"][0], encode([text])[0][:20])
    assert 0 < sum(map(len, seen)) < 200
