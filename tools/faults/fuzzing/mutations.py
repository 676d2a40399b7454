"""Ways to spoil bytes, text, nested values and arrays."""

import math
import re
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

EDGES = [
    0,
    1,
    -1,
    2,
    3,
    255,
    2**16 - 1,
    2**24,
    2**31 - 1,
    2**32 - 1,
    2**40,
    2**63 - 1,
    2**63,
    10**30,
]
_TOKENS = [
    *"\0\n\r\t \"'\\,;|:=#{}[]*?~./-_0\x1a\ufeff\u0130\u0663\udcff",
    *("..", "**/", '""', "\r\n", "0x", "1e999", "nan", "null", '{"a":', "{a,b}", "\\ud800", "f"),
]
_DTYPES = "u1 i1 u2 >i4 i8 u8 f2 f4 f8 ? c8 S3 V4".split()


def spoil_bytes(rng: Random, content: bytes, within: int | None = None) -> bytes:
    """`within` keeps the harm to a header. Most of it leaves the length, and so offsets, alone."""
    spoilt = bytearray(content)
    for _ in range(rng.choice((1, 1, 2, 4, 16))):
        at = _busy_place(rng, spoilt, within)
        match rng.randrange(12):
            case 0:
                del spoilt[at : at + rng.choice((1, 8, len(spoilt)))]
            case 1:
                spoilt[at:at] = spoilt[at : at + rng.choice((1, 8, 512))] * rng.choice((1, 100))
            case 2 | 3 | 4 | 5:
                width = rng.choice((1, 2, 4, 8))
                number = rng.choice(EDGES) % 256**width
                spoilt[at : at + width] = number.to_bytes(width, rng.choice(("little", "big")))
            case 6 | 7 | 8:
                spoilt[at : at + 1] = rng.randbytes(1)
            case _:
                spoilt[at : at + 1] = (byte ^ 1 << rng.randrange(8) for byte in spoilt[at : at + 1])
    return bytes(spoilt)


def _busy_place(rng: Random, content: bytearray, within: int | None) -> int:
    """Pages and blocks are mostly padding, where harm would go unseen."""
    for _ in range(50):
        at = rng.randrange(min(len(content), within or len(content)) or 1)
        if any(content[max(0, at - 4) : at + 4]):
            break
    return at


def spoil_text(rng: Random, text: str, longest_run: int = 60_000) -> str:
    for _ in range(rng.choice((1, 1, 2, 3))):
        at, times = rng.randrange(len(text) + 1), rng.choice((2, 40, longest_run))
        match rng.randrange(7):
            case 0:
                text = text[:at] + text[at + rng.choice((1, 4, len(text))) :]
            case 1:
                text = text[:at] + rng.choice(_TOKENS) * times + text[at:]
            case 2:
                text = text[:at] + text[at : at + rng.randint(1, 8)] * (times // 2) + text[at:]
            case 3:
                text = text[:at] + re.sub(r"\d+", str(rng.choice(EDGES)), text[at:], count=1)
            case 4:
                opening, closing = rng.choice(("[]", "{}", "()"))
                text = text[:at] + opening * (times // 2) + closing * (times // 2) + text[at:]
            case _:
                text = text[:at] + rng.choice(_TOKENS) + text[at:]
    return text


def spoil_value(rng: Random, value: Any) -> Any:
    """Change, drop or repeat one part of a nest of plain data."""
    if isinstance(value, dict) and value and rng.random() < 0.9:
        key = rng.choice(list(value))
        rest = {other: each for other, each in value.items() if other != key}
        return rest if rng.random() < 0.15 else value | {key: spoil_value(rng, value[key])}
    if isinstance(value, list | tuple) and value and rng.random() < 0.8:
        at = rng.randrange(len(value))
        middle = [spoil_value(rng, value[at])] * rng.choice((0, 1, 1, 1, 3))
        return type(value)([*value[:at], *middle, *value[at + 1 :]])
    if isinstance(value, str) and rng.random() < 0.5:
        return spoil_text(rng, value, 5000)
    if isinstance(value, bytes) and rng.random() < 0.7:
        return spoil_bytes(rng, value, rng.choice((48, 200, None)))
    if isinstance(value, np.ndarray) and rng.random() < 0.8:
        return odd_array(rng)
    others = [None, True, "", "a", [], {}, [value], {"a": value}, [[], [1]], 0.5, 1e300, math.inf]
    return rng.choice([*EDGES, *others, math.nan])


def odd_array(rng: Random) -> NDArray[Any]:
    shape = [rng.choice((0, 1, 2, 3, 3, 4, 9)) for _ in range(rng.randrange(5))]
    dtype = np.dtype(rng.choice(_DTYPES))
    size = math.prod(shape) * dtype.itemsize
    return np.frombuffer(rng.choice((bytes(size), rng.randbytes(size))), dtype).reshape(shape)
