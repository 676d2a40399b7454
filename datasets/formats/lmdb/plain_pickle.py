"""Load a pickle of plain data and NumPy arrays, without letting it run code or exhaust memory."""

import io
import math
import pickle
import pickletools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.codecs import npy
from feedbench.datasets.errors import check_size

MAX_DEPTH = 32
_OBJECT_BYTES = 64
_FILLERS = {"APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD"}


def load(content: bytes) -> Any:
    try:
        _check(content)
        return _Unpickler(io.BytesIO(content)).load()
    except Exception as error:  # A damaged pickle raises almost anything.
        raise ValueError(f"expected a pickle of plain data and arrays, but {error}") from None


@dataclass(slots=True)
class _Extent:
    """The size and depth that an object would have, if each shared part were a copy."""

    size: int
    depth: int = 0
    is_held: bool = False

    def hold(self, parts: list["_Extent"]) -> None:
        for part in parts:
            part.is_held = True
            self.size, self.depth = self.size + part.size, max(self.depth, part.depth + 1)
        if self.is_held:
            raise ValueError("it holds itself")
        if self.depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        check_size(self.size, "a sample")


def _check(content: bytes) -> None:
    """Dry-run the pickle, since loading allocates whatever a length or a memo's number asks for."""
    stack: list[_Extent] = []
    marks: list[int] = []
    memo: dict[Any, _Extent] = {}
    for opcode, argument in _opcodes(content):
        name, takes = opcode.name, opcode.stack_before
        if name == "MARK":
            marks.append(len(stack))
        elif name == "MEMOIZE" or name.endswith("PUT"):
            if (argument or 0) > len(content):
                raise ValueError("its memo is damaged")
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name == "DUP" or name.endswith("GET"):
            stack.append(stack[-1] if argument is None else memo[argument])
        else:
            marked = pickletools.markobject in takes
            first = marks.pop() - (name in _FILLERS) if marked else len(stack) - len(takes)
            parts = stack[first:]
            del stack[first:]
            if opcode.stack_after:
                own = len(argument) if isinstance(argument, bytes | bytearray | str) else 0
                stack.append(parts.pop(0) if name in _FILLERS else _Extent(_OBJECT_BYTES + own))
                stack[-1].hold(parts)


def _opcodes(content: bytes) -> Iterator[tuple[pickletools.OpcodeInfo, Any]]:
    """Yield the opcodes. If a frame ends inside one, loading would see others: refuse it."""
    file, frame_end = io.BytesIO(content), 0
    for opcode, argument, start in pickletools.genops(file):
        is_frame, is_framed = opcode.name == "FRAME", (start or 0) < frame_end
        if is_framed and (is_frame or file.tell() > frame_end):
            raise ValueError("a frame is damaged")
        if not is_frame:
            yield opcode, argument
        elif (frame_end := file.tell() + (argument or 0)) > len(content):
            raise ValueError("it is truncated")


class _Dtype:
    """A stand-in for np.dtype, which trusts its pickled sizes and flags and crashes on bad ones."""

    def __init__(self, code: str, *_: object) -> None:
        self.real = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.real = self.real.newbyteorder(state[1])


class _Array(np.ndarray[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        shape, dtype, in_fortran_order, data = state[-4:]
        if not dtype.real.hasobject:
            npy.check_shape(shape, dtype.real, len(data))
        elif dtype.real.kind != "O" or math.prod(shape) != len(data):
            raise ValueError(f"it has {len(data)} objects for the shape {shape}")
        super().__setstate__((1, shape, dtype.real, in_fortran_order, data))


def _from_buffer(
    data: bytes, dtype: _Dtype, shape: Any, order: Any, axes: Any = None
) -> NDArray[Any]:
    npy.check_shape(shape, dtype.real, len(data))
    flat = np.frombuffer(data, dtype.real)
    return flat.reshape(shape).transpose(axes) if axes else flat.reshape(shape, order=order)


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.real, 1)[0] if dtype.real.itemsize else dtype.real.type()


_STAND_INS = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): None,  # Pickles only name it. A call could allocate any shape.
    ("numpy", "_reconstruct"): lambda *_: _Array(0),
    ("numpy", "_frombuffer"): _from_buffer,
    ("numpy", "scalar"): _scalar,
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),  # Bytes, before protocol 3.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (key := (module.partition(".")[0], name)) not in _STAND_INS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return _STAND_INS[key]
