"""Tokenize a long document only as far as it is kept, where that cannot change its tokens."""

import json
import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from feedbench.datasets.codecs import tokens
from feedbench.datasets.stores import files
from feedbench.pipelines.task import Key, Task
from feedbench.pipelines.workloads.base import Allocate, Batch

_WORD_END = re.compile("[A-Za-z] ")
_SPLIT_THERE = ("ByteLevel", "Whitespace", "WhitespaceSplit", "BertPreTokenizer")
_LETTER_BY_LETTER = (None, "NFC", "Lowercase", "BertNormalizer")
_CHARACTERS_A_TOKEN = 4  # About that of English. A wrong guess costs time, and no tokens.


def can_stop_early(tokenizer: str | None) -> bool:
    """Whether cutting a text at a word's end leaves its tokens unchanged."""
    if not tokenizer:
        return False
    tokens.loaded(tokenizer)  # It raises a clear error for a bad file.
    spec = json.loads(files.get(os.fsencode(tokenizer)))
    splitter, added = spec.get("pre_tokenizer") or {}, spec.get("added_tokens") or []
    return (
        splitter.get("type") in _SPLIT_THERE
        and splitter.get("use_regex", True)
        and (spec.get("normalizer") or {}).get("type") in _LETTER_BY_LETTER
        and not any(map(_crosses_words, added))
    )


def _crosses_words(added: dict[str, Any]) -> bool:
    """An added token is matched first. It may hold a space, swallow the next, or look back."""
    before = "x" if added.get("single_word") else ""
    after = " " if added.get("rstrip") else ""
    return bool(re.search(r"\S\s", before + added["content"] + after))


def encode_starts(documents: Sequence[str], tokenizer: str | None, length: int) -> list[tokens.Ids]:
    """Return what `tokens.encode` does, except that ids past `length` may be missing."""
    parts: list[list[tokens.Ids]] = [[] for _ in documents]
    left = [(each, text, 0, length) for each, text in zip(parts, documents, strict=True)]
    while left:
        ends = [
            found.start() + 1
            if (found := _WORD_END.search(text, start + _CHARACTERS_A_TOKEN * wanted))
            else len(text)
            for _, text, start, wanted in left
        ]
        pieces = [text[start:end] for (_, text, start, _), end in zip(left, ends, strict=True)]
        encoded, left = zip(left, ends, tokens.encode(pieces, tokenizer), strict=True), []
        for (own, text, _, wanted), end, ids in encoded:
            own.append(ids)
            if len(ids) < wanted and end < len(text):
                left.append((own, text, end, wanted - len(ids)))
    return [np.concatenate(each) for each in parts]


def batch(task: Task, key: Key, empty: Allocate) -> Batch:
    text: Any = task.workload
    how = partial(encode_starts, tokenizer=text.tokenizer, length=text.length)
    samples = text.tokenized(task.apply, key[1], how)
    return text.collate(samples, len(key[1]), empty)
