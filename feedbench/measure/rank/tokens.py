"""Count a batch's tokens, if a mask, lengths or offsets tell them from padding."""

import re
from typing import Any

from feedbench.frameworks.batches import TOKEN_OFFSETS
from feedbench.model.nests import fields
from feedbench.system.logs import tolerate

Count = tuple[int, int]  # Tokens, and places with the padding.

_LENGTHS = re.compile(r"(.*_)?(len|lens|length|lengths|seqlens)")


class TokenCounter:
    """Gives up at the first batch that it cannot count, so that other loaders pay nothing."""

    def __init__(self) -> None:
        self._is_text = True

    def count(self, batches: list[Any]) -> Count | None:
        if self._is_text:
            with tolerate(Exception):  # A batch may hold anything, such as a tensor on a GPU.
                counts = [each for batch in batches if (each := _count(batch))]
                if len(counts) == len(batches):
                    return sum(each[0] for each in counts), sum(each[1] for each in counts)
        self._is_text = False
        return None


def _count(batch: Any) -> Count | None:
    leaves = [(str(name or ""), each) for name, each in fields(batch) if hasattr(each, "dtype")]
    whole = [
        (name, each) for name, each in leaves if re.search("int|bool", str(each.dtype).lower())
    ]
    grids = [(name, each) for name, each in whole if len(each.shape) == 2]
    if not grids and not any(name in TOKEN_OFFSETS for name, _ in whole):
        return None
    import numpy as np  # Not at the top: the loader's module may set its thread counts first.

    ids = [each for name, each in whole if name in ("input_ids", "tokens")]
    ids += [each for name, each in grids if "mask" not in name and "bool" not in str(each.dtype)]
    has_media = any(
        len(each.shape) > 1 and "float" in str(each.dtype) and "mask" not in name
        for name, each in leaves
    )
    shape = tuple(ids[0].shape) if ids else ()
    places = int(np.prod(shape)) if ids else 0
    for name, each in whole:
        if name in TOKEN_OFFSETS and len(each.shape) == 1:
            return (tokens := int(np.asarray(each)[-1])), max(tokens, places)
    if len(shape) != 2 or not places:
        return None
    others = [(name, each) for name, each in leaves if each is not ids[0]]
    for name, each in sorted(others, key=lambda pair: pair[0] != "attention_mask"):
        tokens_seen = None
        if tuple(each.shape) == shape and (name == "attention_mask" or not has_media):
            tokens_seen = _by_mask(name, np.asarray(each)) if "mask" in name or not name else None
        elif len(each.shape) == 1 and "int" in str(each.dtype).lower() and not has_media:
            tokens_seen = _by_lengths(name, np.asarray(each), shape)
        if tokens_seen is not None:
            return tokens_seen, places
    is_flattened = shape[0] == 1 and any(name == "position_ids" for name, _ in grids)
    return (places, places) if is_flattened else None


def _by_mask(name: str, mask: Any) -> int | None:
    marked = mask != 0
    if name == "attention_mask":  # It may number the documents of a packed row.
        return int(marked.sum()) if mask.min() >= 0 else None
    # Any other must look like padding: one run at the start of each row, or else at its end.
    if (marked != mask).any() or ((marked[:, 1:] != marked[:, :-1]).sum(axis=1) > 1).any():
        return None
    if "pad" in name:  # torch marks the padding, and Keras the tokens.
        return int((marked == marked[0, 0]).sum()) if (marked[:, 0] == marked[0, 0]).all() else None
    is_plain = name in ("", "mask", "masks", "attn_mask", "input_mask", "src_mask")
    is_padding = marked[:, 0].all() or (marked[:, -1].all() and marked[:, 0].any())
    return int(marked.sum()) if is_plain and is_padding else None


def _by_lengths(name: str, lengths: Any, shape: tuple[int, ...]) -> int | None:
    for rows, width in (shape, shape[::-1]):  # RNNs take time first.
        if len(lengths) == rows and lengths.min() >= 0:
            # With no name, only the longest filling its row tells lengths from labels.
            is_named = _LENGTHS.fullmatch(name) and lengths.max() <= width
            if is_named or (not name and lengths.max() == width > 1):
                return int(lengths.sum())
    return None
