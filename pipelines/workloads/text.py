"""GPT style: tokenize documents, and pad them, bucket them by length, or pack them into rows."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import tokenizers  # noqa: F401  # Imported early, so that it counts towards the baseline.

from feedbench.datasets.codecs import tokens
from feedbench.datasets.errors import BadFileError, DatasetError
from feedbench.datasets.fields import Record
from feedbench.datasets.formats.text import packs
from feedbench.datasets.formats.text.token_files import LENGTH, TokenFiles
from feedbench.datasets.index import survey
from feedbench.datasets.index.found import counting
from feedbench.datasets.source import Dataset, Source
from feedbench.datasets.stores import files, locations
from feedbench.model.progress import OnProgress
from feedbench.pipelines.workloads import base
from feedbench.pipelines.workloads.base import (
    Allocate,
    Apply,
    Batch,
    Decoded,
    Draws,
    Sample,
    Workload,
)


def documents_of(record: Record) -> list[Any]:
    return record["documents"] if "documents" in record else [record["document"]]


class Text(Workload):
    """A sample is a document cut to `length`, or a packed row, which loses no tokens."""

    draws = 0
    loads_by_batch = True

    def __init__(
        self, tokenizer: str | None = None, batching: str = "padded", length: int = LENGTH
    ) -> None:
        self.tokenizer = tokenizer
        self.batching = batching
        self.length = length

    def adapted(self, source: Source, first: Record) -> Source:
        if isinstance(source, TokenFiles):
            return source.in_windows_of(self.length)
        if not isinstance(first["document"], str):
            return source
        if self.tokenizer:
            place, access = locations.admitted(self.tokenizer)
            if access and not source.is_remote:
                raise DatasetError(
                    f"the tokenizer {place} is a URL, and the data is not. Copy it here."
                )
            self.tokenizer, source.access = locations.absolute(place), source.access + access
        self.tokenizer = self.tokenizer or tokens.tokenizer_beside(source)
        if not self.tokenizer:
            raise DatasetError(
                f"there is no {tokens.BESIDE} beside the text. Name one with --set tokenizer=FILE."
            )
        tokens.loaded.cache_clear()  # The file may have changed.
        tokens.loaded(self.tokenizer)
        return source

    def arranged(self, dataset: Dataset, on_progress: OnProgress) -> Dataset:
        if self.batching == "padded" or isinstance(dataset.source, TokenFiles):
            return dataset
        outcomes = survey.each_record(dataset, self._whole)
        known = (np.empty(0) if isinstance(each, BadFileError) else each for each in outcomes)
        documents = counting(known, on_progress, "tokens", 1024)
        if self.batching == "packed":
            return Dataset(packs.packed(dataset, documents, self.length))
        lengths = np.fromiter((min(len(ids), self.length) for ids in documents), np.int64)
        return replace(dataset, lengths=lengths)

    def _whole(self, record: Record) -> tokens.Ids:
        return self._unpadded(tokens.encode([record["document"]], self.tokenizer)[0])

    def _unpadded(self, ids: tokens.Ids) -> tokens.Ids:
        """A packed row has no use for the padding that was stored with a document."""
        is_padded = self.batching == "packed" and tokens.has_mask(ids)
        return ids[tokens.unmasked(ids)[1]] if is_padded else ids

    def _cut(self, ids: tokens.Ids) -> tokens.Ids:
        return self._unpadded(ids)[: self.length]

    def load_files(self) -> None:
        # A store's client does not survive a fork, so each worker fetches its own.
        if self.tokenizer and not files.is_url(self.tokenizer):
            tokens.loaded(self.tokenizer)

    def files(self) -> list[bytes]:
        return [os.fsencode(self.tokenizer)] if self.tokenizer else []

    def decode(self, record: Record) -> Decoded:
        """Return the token ids end to end, and each document's length."""
        cut = [*map(self._cut, tokens.encode(documents_of(record), self.tokenizer))]
        lengths = np.array([*map(len, cut)], np.int64)
        return np.concatenate(cut, dtype=np.int64, casting="unsafe"), lengths

    def augment(self, decoded: Decoded, draws: Draws) -> Sample:
        ids, lengths = decoded
        return {"documents": np.split(ids, lengths.cumsum()[:-1]) if len(lengths) > 1 else [ids]}

    def load_all(
        self, apply: Apply, ids: Sequence[int], draws: Callable[[int], Draws]
    ) -> Iterable[Sample]:
        return self.tokenized(apply, ids)

    def tokenized(
        self, apply: Apply, ids: Sequence[int], how: tokens.Encode | None = None
    ) -> Iterable[Sample]:
        """Tokenize a whole batch in one call, since a call costs as much as a short document."""
        rows = [apply(documents_of, sample) for sample in ids]
        encoded = iter(tokens.encode([each for row in rows for each in row], self.tokenizer, how))
        return (
            {"id": sample, "documents": [*map(self._cut, islice(encoded, len(row)))]}
            for sample, row in zip(ids, rows, strict=True)
        )

    def collate(self, samples: Iterable[Sample], count: int, empty: Allocate) -> Batch:
        rows, is_packed = list(samples), self.batching == "packed"
        lengths = [sum(map(len, row["documents"])) for row in rows]
        shape = count, self.length if is_packed else max(1, *lengths)
        batch = {"id": base.stacked([row["id"] for row in rows], np.int64, empty)}
        batch |= {name: empty(shape, np.int64) for name in ("input_ids", "attention_mask")}
        places = np.arange(shape[1])
        is_token = places < np.array(lengths)[:, None]
        documents = [each for row in rows for each in row["documents"]]
        batch["attention_mask"][:] = is_token
        filled = {"input_ids": documents}
        if is_packed:
            batch["position_ids"] = empty(shape, np.int64)
            filled["position_ids"] = [places[: len(each)] for each in documents]
        for name, parts in filled.items():
            batch[name].fill(0)
            batch[name][is_token] = np.concatenate(parts)
        if tokens.has_mask(batch["input_ids"]):
            batch["input_ids"][:], is_shown = tokens.unmasked(batch["input_ids"])
            batch["attention_mask"] &= is_shown
        return batch

    def reference(self, decoded: Decoded, draws: Draws) -> Sample:
        ids, lengths = decoded
        positions = np.array([place for length in lengths for place in range(length)], np.int64)
        sample = {"input_ids": ids[tokens.unmasked(ids)[1]]}
        return sample | {"position_ids": positions} if self.batching == "packed" else sample
