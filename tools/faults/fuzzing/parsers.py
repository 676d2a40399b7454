"""For each parser: what makes its input, and the product's own way through it."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from feedbench.datasets import fields
from feedbench.datasets.codecs import audio, images, partial_jpeg
from feedbench.datasets.errors import BadFileError, DatasetError
from feedbench.datasets.index import survey
from feedbench.datasets.index.detect import open_source
from feedbench.datasets.source import Dataset
from feedbench.measure import resolve as options
from feedbench.measure.target import expand_sweeps, parse_set
from feedbench.model.errors import UsageError
from feedbench.model.result import Result
from feedbench.pipelines.catalog import WORKLOADS
from feedbench.pipelines.task import workload_of
from tools.faults.fuzzing import containers, files, samples, texts
from tools.faults.fuzzing.mutations import spoil_bytes
from tools.faults.fuzzing.sandbox import Use

_SAMPLES_READ = 4


@contextmanager
def may_refuse(*names: str) -> Iterator[None]:
    """The product's own error is a right outcome, unless it is vague or hides a blow-up."""
    try:
        yield
    except (UsageError, DatasetError, BadFileError) as error:
        behind: BaseException | None = error
        while behind := behind and behind.__context__:
            if isinstance(behind, MemoryError):
                raise behind from None
        if not str(error) or (names and not any(name in str(error) for name in names)):
            raise AssertionError(f"it does not name {names[0]}: {error}") from None


def _resolve(folder: Path, text: str) -> None:
    with may_refuse():
        for target in expand_sweeps(text):
            options.resolve(target, {})


def _set(folder: Path, text: str) -> None:
    with may_refuse():
        given = {"set": parse_set([text])}
        options.resolve("module:build", given)
        options.as_flags(given)


def _limit_memory(folder: Path, text: str) -> None:
    with may_refuse("--memory-limit"):
        options.resolve("module:build", {"memory_limit": text})


def _load_result(folder: Path, text: str) -> None:
    with may_refuse(text):
        Result.load(text)


def read_data(folder: Path, data: str) -> None:
    """Index it, and then check and decode its first samples and its last."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch, may_refuse(folder.name):
        dataset = Dataset(open_source(data, Path(scratch)))
        for row in sorted({*range(min(len(dataset), _SAMPLES_READ)), len(dataset) - 1}):
            with may_refuse(*dataset.source.locate(row).split(" with ")):
                dataset.apply(_decode, row)
                dataset.source.keys(row)
                dataset.source.looks_whole(row)


def _decode(record: fields.Record) -> None:
    if "audio" in record:
        audio.seconds(*audio.of(record))
    if "image" in record and (size := images.plain_jpeg_size(record["image"])):
        partial_jpeg.decode_top(record["image"], *size, 1 + size[0] // 3)
    survey.measure(record)
    has_no_tokenizer = isinstance(record.get("document"), str)
    for name, workload in WORKLOADS.items():
        if record.keys() >= set(workload.fields) and not has_no_tokenizer:
            workload_of(name, {}).decode(record)


def _spoilt_file(rng: Random, path: Path, content: bytes) -> str:
    path.write_bytes(spoil_bytes(rng, content, rng.choice((48, 700, None))))
    return str(path.parent)


def _jpegs(rng: Random, folder: Path) -> str:
    option = rng.choice(("optimize", "progressive", "subsampling", "restart_marker_rows"))
    mode = rng.choice(("RGB", "RGB", "L", "CMYK"))
    return _spoilt_file(rng, folder / "a.jpg", samples.picture("JPEG", mode, **{option: 1}))


def _clips(rng: Random, folder: Path) -> str:
    return _spoilt_file(rng, folder / "a.wav", samples.clip(rng.choice(("WAV", "FLAC", "AIFF"))))


PARSERS: dict[str, tuple[Callable[[Random, Path], str], Use]] = {
    "target": (texts.targets, _resolve),
    "setting": (texts.settings, _set),
    "size": (texts.sizes, _limit_memory),
    "pattern": (texts.patterns, read_data),
    "tfrecord": (containers.tfrecords, read_data),
    "tar": (containers.tars, read_data),
    "lmdb": (containers.lmdbs, read_data),
    "npz": (containers.npzs, read_data),
    "hdf5": (containers.hdf5s, read_data),
    "jpeg": (_jpegs, read_data),
    "audio": (_clips, read_data),
    "table": (texts.tables, read_data),
    "jsonl": (texts.json_rows, read_data),
    "coco": (texts.coco, read_data),
    **{
        make.__name__: (make, read_data)
        for make in (files.parquet, files.arrow, files.documents, files.tokens, files.video)
    },
    "voc": (files.voc, read_data),
    "yolo": (files.yolo, read_data),
    "result": (texts.results, _load_result),
}
