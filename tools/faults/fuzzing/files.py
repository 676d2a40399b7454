"""Spoil the bytes of a valid file, for the formats whose structure a library parses."""

import io
import json
import tempfile
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedbench.datasets.generators import films
from tools.faults.fuzzing import samples
from tools.faults.fuzzing.mutations import spoil_bytes, spoil_text

_VOC = (
    "<annotation><size><width>24</width><height>40</height></size><object><name>a</name><bndbox>"
    "<xmin>1</xmin><ymin>2</ymin><xmax>9</xmax><ymax>8</ymax></bndbox></object></annotation>"
)
_YOLO = {"data.yaml": "train: .\nnames: [a, b]\n", "a.txt": "1 0.5 0.5 0.2 0.1\n"}


def _spoilt(rng: Random, path: Path, content: bytes) -> str:
    if rng.random() < 0.5:  # A footer or an index.
        path.write_bytes(content[:-700] + spoil_bytes(rng, content[-700:]))
    else:
        path.write_bytes(spoil_bytes(rng, content, rng.choice((700, None))))
    return str(path)


def _table(rng: Random) -> pa.Table:
    pictures = {"image": [{"bytes": samples.picture(), "path": None}] * 3, "label": ["a", "b", "a"]}
    return pa.table(rng.choice((pictures, {"input_ids": [[1, 2], [], [3]]}, {"text": ["a", "é"]})))


def parquet(rng: Random, folder: Path) -> str:
    pq.write_table(_table(rng), file := io.BytesIO(), 2, compression=rng.choice(("none", "zstd")))
    return _spoilt(rng, folder / "a.parquet", file.getvalue())


def arrow(rng: Random, folder: Path) -> str:
    table, new = _table(rng), rng.choice((pa.ipc.new_stream, pa.ipc.new_file))
    with new(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return _spoilt(rng, folder / "a.arrow", file.getvalue())


def documents(rng: Random, folder: Path) -> str:
    row = json.dumps(rng.choice(({"input_ids": [1, 2, 3]}, {"id": 1, "text": "one two"})))
    return _spoilt(rng, folder / "a.jsonl", f"{row}\n".encode() * 3)


def tokens(rng: Random, folder: Path) -> str:
    ids = np.arange(2000, dtype=rng.choice(("u2", "u4")))
    return _spoilt(rng, folder / "a.bin", rng.choice((ids.tobytes(), samples.npy(rng, ids))))


@cache
def _film(suffix: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        films.film(path := Path(folder, f"a{suffix}"), 0, frames=18, interval=8)
        return path.read_bytes()


def video(rng: Random, folder: Path) -> str:
    suffix = rng.choice((".mp4", ".mkv"))
    return _spoilt(rng, folder / f"a{suffix}", _film(suffix))


def _annotated(rng: Random, folder: Path, texts: dict[str, str]) -> str:
    (folder / "a.jpg").write_bytes(samples.picture())
    harmed = rng.choice(list(texts))
    for name, text in texts.items():
        content = spoil_text(rng, text) if name == harmed else text
        (folder / name).write_bytes(content.encode(errors="replace"))
    return str(folder)


def voc(rng: Random, folder: Path) -> str:
    return _annotated(rng, folder, {"a.xml": _VOC})


def yolo(rng: Random, folder: Path) -> str:
    return _annotated(rng, folder, _YOLO)
