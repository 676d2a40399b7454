"""Read a rank's samples as a tf.data.Dataset of an id and undecoded fields.

Image files and TFRecords on a disk are read by TensorFlow's own ops. It has none for the other
formats, nor for S3.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.datasets import fields
from feedbench.datasets.codecs import images
from feedbench.datasets.formats.file_table import FileTable
from feedbench.datasets.formats.tfrecord import Records
from feedbench.pipelines.task import Task
from feedbench.pipelines.tf_ops.common import Tensor, Tensors, traced

_ENCODED = ("image", "mask", "audio")


def read(task: Task, names: tuple[str, ...], at_once: int | None) -> Any:
    source = task.dataset.source
    if task.in_flight:
        return _through_python(task, names, at_once)
    are_files = set(names) <= {"image", "mask", "label"}
    if isinstance(source, FileTable) and are_files and not source.is_upright:
        return _from_files(task, source, names, at_once)
    is_whole = task.dataset.rows is None
    if isinstance(source, Records) and is_whole and (keys := _native_keys(task, source, names)):
        return _from_records(task, source, names, keys, at_once)
    return _through_python(task, names, at_once)


def _from_files(task: Task, table: FileTable, names: tuple[str, ...], at_once: int | None) -> Any:
    ids = task.shard.ids(epoch=0)
    rows = [task.dataset.row(sample) for sample in ids.tolist()]
    columns: dict[str, Any] = {
        name: [table.path(name, row) for row in rows] for name in names if name in table.columns
    }
    if "label" in names:
        labels = np.full_like(ids, fields.NO_LABEL) if table.labels is None else table.labels[rows]
        columns["label"] = labels.astype("int64")

    def load(sample: Tensor, row: Tensors) -> tuple[Tensor, Tensors]:
        return sample, row | {name: tf.io.read_file(row[name]) for name in names if name != "label"}

    return tf.data.Dataset.from_tensor_slices((ids, columns)).map(traced(load), at_once)


def _native_keys(task: Task, records: Records, names: tuple[str, ...]) -> dict[str, str] | None:
    """Return each field's key, if records hold encoded images, integer labels and box sides."""
    example, record = records.stored(0), records.read(0)
    keys = fields.keys_by_field(tuple(example)) | records.chosen
    keys = {name: key for name, key in keys.items() if name in names}
    if "image" not in keys or "boxes" in keys or "objects/bbox" in example:
        return None
    if not all(isinstance(record.get(name), bytes) for name in {*task.workload.needs} - {"boxes"}):
        return None
    labels = [example[keys[name]] for name in keys.keys() & {"label", "box_classes"}]
    if not all(getattr(each, "dtype", None) == np.int64 for each in labels):
        return None
    if "label" in keys and np.size(example[keys["label"]]) != 1:
        return None
    if "boxes" in names:
        keys.setdefault("box_classes", "image/object/class/label")
    return keys


def _from_records(
    task: Task, records: Records, names: tuple[str, ...], keys: dict[str, str], at_once: int | None
) -> Any:
    kinds = {
        "label": tf.io.FixedLenFeature((), tf.int64, default_value=fields.NO_LABEL),
        "box_classes": tf.io.FixedLenSequenceFeature((), tf.int64, allow_missing=True),
    }
    encoded = tf.io.FixedLenFeature((), tf.string)
    features = {key: kinds.get(name, encoded) for name, key in keys.items()}
    if "boxes" in names:
        side = tf.io.FixedLenSequenceFeature((), tf.float32, allow_missing=True)
        features |= dict.fromkeys(fields.BOX_SIDES, side)

    def parse(sample: Tensor, record: Tensor) -> tuple[Tensor, Tensors]:
        parsed = tf.io.parse_single_example(record, features)
        raw = {"label": tf.constant(fields.NO_LABEL, tf.int64)} if "label" in names else {}
        raw |= {name: parsed[key] for name, key in keys.items()}
        if "boxes" in names:
            boxes = tf.stack([parsed[key] for key in fields.BOX_SIDES], axis=1)
            count = tf.shape(boxes)[0]
            classes = tf.concat([raw["box_classes"], tf.zeros([count], tf.int64)], 0)[:count]
            raw |= {"boxes": tf.clip_by_value(boxes, 0, 1), "box_classes": classes}
        return sample, raw

    def read_range(path: Tensor, span: Tensor) -> Any:
        skip, count, first_id = tf.unstack(span)
        stored = tf.data.TFRecordDataset(path).skip(skip).take(count)
        return stored.enumerate(first_id).map(traced(parse))

    paths, spans = zip(*_record_ranges(task, records), strict=True)
    ranges = tf.data.Dataset.from_tensor_slices((list(paths), np.array(spans, np.int64)))
    ranges = ranges.shuffle(len(paths), task.shard.seed)
    return ranges.interleave(traced(read_range), at_once or 1, num_parallel_calls=at_once)


def _record_ranges(task: Task, records: Records) -> Iterator[tuple[bytes, tuple[int, int, int]]]:
    """Yield each file of this rank's consecutive ids, with (skip, count, first id)."""
    ids = task.shard.consecutive_ids()
    sample = ids.start
    while sample < ids.stop:
        row = sample % len(records)
        shard = records.shard_of(row)
        count = min(records.starts[shard + 1] - row, ids.stop - sample)
        yield records.readable[shard], (row - records.starts[shard], count, sample)
        sample += count


def _through_python(task: Task, names: tuple[str, ...], at_once: int | None) -> Any:
    def values(record: fields.Record) -> list[Any]:
        raw = _plain_fields(task, record)
        return [images.as_bytes(raw[name]) if name in _ENCODED else raw[name] for name in names]

    def fetch(sample: Any) -> list[Any]:
        return task.dataset.apply(values, int(sample))

    def stream() -> Iterator[tuple[Any, ...]]:
        reading = task.reading(epoch=0)
        for sample in task.shard.ids(epoch=0).tolist():
            yield sample, *reading.apply(values, sample)

    first = fetch(0)
    dtypes = [tf.string if isinstance(each, bytes) else tf.as_dtype(each.dtype) for each in first]
    shapes = [(None, *np.shape(each)[1:]) if np.ndim(each) else () for each in first]

    def load(sample: Tensor) -> tuple[Tensor, Tensors]:
        tensors = tf.numpy_function(fetch, [sample], dtypes, stateful=False)
        return sample, dict(zip(names, map(tf.ensure_shape, tensors, shapes), strict=True))

    if not task.in_flight:
        ids = task.shard.ids(epoch=0)
        return tf.data.Dataset.from_tensor_slices(ids).map(traced(load), at_once)
    signature = tf.TensorSpec((), tf.int64), *map(tf.TensorSpec, shapes, dtypes)
    streamed = tf.data.Dataset.from_generator(stream, output_signature=signature)
    return streamed.map(
        traced(lambda sample, *tensors: (sample, dict(zip(names, tensors, strict=True))))
    )


def _plain_fields(task: Task, record: fields.Record) -> dict[str, Any]:
    if "points" in task.workload.needs:
        return dict(zip(("points", "features"), task.workload.decode(record), strict=True))
    if "document" in task.workload.needs:
        documents = record.get("documents") or [record["document"]]
        encoded = [
            each.encode() if isinstance(each, str) else images.as_bytes(np.asarray(each))
            for each in documents
        ]
        return {"documents": np.array(encoded, object)}
    if "video" in task.workload.needs:
        path, content, place = record["video"]
        label = np.int64(record["label"])
        return {"path": path, "content": content, "place": np.array(place), "label": label}
    if "audio" in task.workload.needs:
        from feedbench.datasets.codecs import audio
        from feedbench.pipelines.workloads.speech import text_of

        stored, rate, span = audio.of(record)
        text = text_of(record)
        return {"audio": stored, "rate": np.int64(rate), "span": np.array(span), "text": text}
    boxes, classes = fields.boxes_of(record)
    label = np.int64(fields.label_of(record))
    return record | {"label": label, "boxes": boxes, "box_classes": classes}
