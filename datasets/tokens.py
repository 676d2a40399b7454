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

BESIDE = "tokenizer.json"


def tokenizer_beside(source: Source) -> str | None:
    folder = os.path.dirname(os.fsdecode(next(source.files())))
    places = (os.path.join(each, BESIDE) for each in (folder, os.path.dirname(folder)))
    return next(
        (
            place
            for place in places
            if place.count("/") > 2 * files.is_url(place) and files.is_file(place)
        ),
        None,
    )


def encode(documents: Sequence[Any], tokenizer: str | None) -> list[Ids]:
    """Return each one's ids, with no special tokens, padding or truncation."""
    if all(isinstance(each, str) for each in documents) and tokenizer:
        return loaded(tokenizer)(documents)
    ids = [np.asarray(each) for each in documents]
    if wrong := [
        each for each in ids if each.ndim != 1 or (each.size and each.dtype.kind not in "iu")
    ]:
        raise ValueError(f"expected text or a list of token ids, but found {str(wrong[0])[:40]!r}")
    return ids


@lru_cache(maxsize=4)
def loaded(path: str) -> Callable[[Sequence[str]], list[Ids]]:
    import tokenizers

    try:
        tokenizer: Any = tokenizers.Tokenizer.from_str(
            files.get(os.fsencode(path)).decode("utf-8-sig")
        )
        compiled = tokenizer.compile() if hasattr(tokenizer, "compile") else None
    except StoreError:
        raise
    except Exception as error:  # Before 1.0, it raises Exception itself.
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
