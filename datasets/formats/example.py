"""Read and write tf.train.Example, in a private protobuf pool that cannot clash with TensorFlow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
# A message's fields, numbered from 1: name, type, and whether it repeats.
_MESSAGES: dict[str, list[tuple[str, Any, bool]]] = {
    "Bytes": [("value", _Field.TYPE_BYTES, True)],
    "Floats": [("value", _Field.TYPE_FLOAT, True)],
    "Integers": [("value", _Field.TYPE_INT64, True)],
    "Feature": [("S", "Bytes", False), ("f", "Floats", False), ("i", "Integers", False)],
    "Entry": [("key", _Field.TYPE_STRING, False), ("feature", "Feature", False)],
    "Features": [("entries", "Entry", True)],
    "Example": [("features", "Features", False)],
}


def _example_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, members in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for number, (member, kind, repeats) in enumerate(members, 1):
            label = _Field.LABEL_REPEATED if repeats else _Field.LABEL_OPTIONAL
            typed = {"type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}
            declared.field.add(name=member, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


_Example = _example_class()


def parse(payload: bytes) -> dict[str, Any]:
    """Return the features: numbers as arrays, one string as itself, and several as a list."""
    try:
        entries = _Example.FromString(payload).features.entries
    except message.DecodeError:
        head = payload[:16]
        raise ValueError(f"expected a tf.train.Example, but it starts with {head!r}") from None
    values: dict[str, Any] = {}
    for entry in entries:
        feature = entry.feature
        if feature.HasField("S"):
            strings = list(feature.S.value)
            values[entry.key] = strings[0] if len(strings) == 1 else strings
        elif feature.HasField("i"):
            values[entry.key] = np.array(feature.i.value, np.int64)
        else:
            values[entry.key] = np.array(feature.f.value, np.float32)
    return values


def serialise(values: Mapping[str, Any]) -> bytes:
    example = _Example()
    for key, value in values.items():
        array = np.asarray(0 if isinstance(value, bytes) else value).ravel()
        kind = "S" if isinstance(value, bytes) else "f" if array.dtype.kind == "f" else "i"
        holder = getattr(example.features.entries.add(key=key).feature, kind)
        holder.SetInParent()
        holder.value.extend([value] if kind == "S" else array.tolist())
    return example.SerializeToString()
