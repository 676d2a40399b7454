"""Turn documents into token ids, with Hugging Face's `tokenizers`, before or since its 1.0."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.errors import DatasetError, StoreError, cause
from feedbench.datasets.source import Source
from feedbench.datasets.stores import files

Ids = NDArray[Any]
Encode = Callable[[Sequence[str]], list[Ids]]

BESIDE = "tokenizer.json"
IDS_KEY, MASK_KEY = "input_ids", "attention_mask"
# This is added to each id that a stored attention mask hides, so that a document stays one array
# through every cut, cache and queue. No real id comes near it.
MASKED = 2**62


def tokenizer_beside(source: Source) -> str | None:
    folder = os.path.dirname(os.fsdecode(next(source.files())))
    for each in (folder, os.path.dirname(folder)):
        place = os.path.join(each, BESIDE)
        # Above a bucket, the file's name would be taken for a host.
        if place.count("/") > (2 if files.is_url(place) else 0) and files.is_file(place):
            return place
    return None


def with_mask(document: Any, mask: Any) -> Any:
    """Return the token ids, with MASKED added to those whose stored attention mask is 0."""
    if mask is None or isinstance(document, str):
        return document
    ids, stored = _as_ids(document), np.asarray(mask)
    if stored.dtype.kind not in "biuf":
        raise ValueError(f"expected numbers in {MASK_KEY}, but found {str(stored)[:40]!r}")
    hidden = stored == 0
    if hidden.shape != ids.shape:
        raise ValueError(f"expected an {MASK_KEY} of {len(ids)} values, but it has {hidden.size}")
    return ids.astype(np.int64) + MASKED * hidden if hidden.any() else ids


def has_mask(ids: Ids) -> bool:
    return int(ids.max(initial=0)) >= MASKED // 2


def unmasked(ids: Ids) -> tuple[Ids, NDArray[np.bool_]]:
    """Return the ids as they were stored, and which of them the attention mask shows."""
    is_hidden = ids >= MASKED // 2
    return ids - MASKED * is_hidden, ~is_hidden


def encode(documents: Sequence[Any], tokenizer: str | None, how: Encode | None = None) -> list[Ids]:
    """Return each document's ids, with no special tokens, padding or truncation.

    A document is a text, or its ids. `how` stands in for the tokenizer's own call.
    """
    if not tokenizer or not (texts := [each for each in documents if isinstance(each, str)]):
        return [*map(_as_ids, documents)]
    encoded = iter((how or loaded(tokenizer))(texts))
    return [next(encoded) if isinstance(each, str) else _as_ids(each) for each in documents]


def _as_ids(document: Any) -> Ids:
    ids = np.asarray(document)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise ValueError(f"expected text or a list of token ids, but found {str(ids)[:40]!r}")
    return ids


@lru_cache(maxsize=4)
def loaded(path: str) -> Encode:
    import tokenizers

    try:
        tokenizer: Any = tokenizers.Tokenizer.from_str(
            files.get(os.fsencode(path)).decode("utf-8-sig")
        )
        compiled = tokenizer.compile() if hasattr(tokenizer, "compile") else None
    except StoreError:
        raise
    except Exception as error:  # Before 1.0, the library raises a bare Exception.
        raise DatasetError(
            f"the tokenizer {path} cannot be read as a tokenizer.json: {cause(error)}"
        ) from None
    # Workers give the parallelism, and the library's own threads do not survive a fork.
    if compiled:
        tokenizers.set_max_threads(1)
        options = {"add_special_tokens": False, "padding": None, "truncation": None}
        return lambda texts: [
            np.from_dlpack(each.ids_dlpack) for each in compiled.encode_batch(texts, **options)
        ]
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return lambda texts: [
        np.array(each.ids, np.int64)
        for each in tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    ]
