"""Read and write TFRecord files of tf.train.Example, without TensorFlow."""

import os
import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import fields
from feedbench.datasets.errors import MAX_SAMPLE_BYTES, shown
from feedbench.datasets.formats.shards import Shards, missing_shards
from feedbench.datasets.source import Found

_HEADER = 12
_FOOTER = 4


def checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def is_header(header: bytes) -> bool:
    return checksum(header[:8]) == header[8:]


@dataclass(kw_only=True)
class Records(Shards):
    """An index of TFRecords. Shard i holds samples `starts[i]` up to `starts[i + 1]`."""

    starts: list[int] = field(default_factory=lambda: [0])
    spans: NDArray[np.int64] = field(default_factory=lambda: np.empty((0, 2), np.int64))

    def __len__(self) -> int:
        return self.starts[-1]

    def shard_of(self, index: int) -> int:
        return bisect_right(self.starts, index) - 1

    def example(self, index: int) -> dict[str, Any]:
        from feedbench.datasets.formats import example

        offset, size = map(int, self.spans[index])
        stored = self.read_span(self.shard_of(index), offset, size + _FOOTER)
        if checksum(payload := stored[:size]) != stored[size:]:
            raise ValueError("expected a TFRecord record, but its checksum does not match")
        return example.parse(payload)

    def read(self, index: int) -> fields.Record:
        return fields.canonical(self.example(index))

    def keys(self, index: int) -> list[str]:
        return sorted(self.example(index))

    def locate(self, index: int) -> str:
        shard = self.shard_of(index)
        return f"{shown(self.paths[shard])}, record {index - self.starts[shard]}"


def scan(found: Found, kind: str) -> Records:
    paths = found.paths(kind)
    records, spans = Records(format="tfrecord", missing=missing_shards(paths)), array("q")
    for path in paths:
        if fault := _index(records.add_shard(path, found.scratch), spans):
            records.damage.append(f"{shown(path)}: {fault}")
        elif records.starts[-1] == len(spans) // 2:
            records.remarks.append(f"{shown(path)} holds no records.")
        records.starts.append(len(spans) // 2)
    records.spans = np.frombuffer(spans, np.int64).reshape(-1, 2)
    return records


def _index(path: bytes, spans: "array[int]") -> str | None:
    """Add the whole records to `spans`, and return what is wrong with the rest, if anything."""
    end, offset, count = os.path.getsize(path), 0, 0
    with open(path, "rb", buffering=0) as file:
        while offset < end:
            header = os.pread(file.fileno(), _HEADER, offset)
            size = int.from_bytes(header[:8], "little")
            if len(header) == _HEADER and (not is_header(header) or size > MAX_SAMPLE_BYTES):
                return f"expected a TFRecord header at byte {offset}, but found {header!r}"
            if offset + _HEADER + size + _FOOTER > end:
                return f"expected whole TFRecord records, but it is truncated in record {count}"
            spans.extend((offset + _HEADER, size))
            offset, count = offset + _HEADER + size + _FOOTER, count + 1
    return None


def write(path: Path, payloads: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        for payload in payloads:
            length = struct.pack("<Q", len(payload))
            file.writelines((length, checksum(length), payload, checksum(payload)))
