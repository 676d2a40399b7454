"""Small valid media and samples, for the mutations to start from."""

import io
from functools import cache
from random import Random
from typing import Any

import numpy as np
import soundfile
from PIL import Image

from feedbench.datasets.codecs import images
from tools.faults.fuzzing.mutations import EDGES, odd_array, spoil_text, spoil_value

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 24, 3), np.uint8)
WAVE = np.sin(np.arange(800, dtype=np.float32))
POINTS = np.arange(27, dtype=np.float32).reshape(9, 3)


@cache
def picture(kind: str = "JPEG", mode: str = "RGB", **options: Any) -> bytes:
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@cache
def clip(kind: str = "WAV") -> bytes:
    soundfile.write(file := io.BytesIO(), np.stack([WAVE, WAVE], 1), 8000, format=kind)
    return file.getvalue()


def npy(rng: Random, array: Any) -> bytes:
    """At times with a header that is well framed, and lies."""
    array = np.asarray(array)
    if rng.random() < 0.8:
        return images.as_bytes(array)
    shape = [rng.choice((side, side, 0, rng.choice(EDGES))) for side in array.shape]
    kind = rng.choice((array.dtype.str, array.dtype.str, "V0", "S0", "O", "V2000000000"))
    text = repr({"descr": kind, "fortran_order": rng.random() < 0.2, "shape": tuple(shape)})
    header = (spoil_text(rng, text, 3000) if rng.random() < 0.4 else text).encode(errors="replace")
    header = header[:60_000]
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + array.tobytes()


def sample(rng: Random) -> dict[str, Any]:
    """One sample's fields as a container holds them, with up to two of them spoilt."""
    sides = {f"image/object/bbox/{side}": np.ones(2) for side in ("ymin", "xmin", "ymax", "xmax")}
    choices: list[dict[str, Any]] = [
        {"image": picture(), "label": 1},
        {"image": picture("PNG"), "mask": picture("PNG", "P")},
        {"image": PIXELS.tobytes(), "height": 40, "width": 24, "label": np.eye(3)[1]},
        {"image": PIXELS, "boxes": np.array([[1.0, 2, 9, 9]]), "labels": np.array([3])},
        {"image/encoded": picture(), "image/object/class/label": np.arange(2), **sides},
        {"image": npy(rng, PIXELS), "mask": npy(rng, PIXELS[..., 0])},
        {"audio": clip(rng.choice(("WAV", "FLAC"))), "text": b"one"},
        {"audio": WAVE, "rate": 8000, "text": "one"},
        {"points": POINTS, "features": POINTS},
        {"points": npy(rng, POINTS), "json": b'{"label": 1, "features": [1, 2], "rate": 3}'},
    ]
    values = rng.choice(choices)
    for _ in range(rng.randrange(3)):
        key = rng.choice(list(values))
        values[key] = spoil_value(rng, values[key])
    return values


def table(rng: Random) -> dict[str, Any]:
    """The arrays of an npz file or an HDF5 group."""
    choices: list[dict[str, Any]] = [
        {"images": np.stack([PIXELS] * 3), "labels": np.arange(3)},
        {"x": np.zeros((3, 16), np.uint8), "images": np.zeros((3, 16), np.uint8), "y": np.eye(3)},
        {"image": PIXELS, "mask": PIXELS[..., 0], "boxes": np.ones((2, 4))},
        {"audio": np.stack([WAVE] * 3), "rate": np.array(8000), "text": np.array([b"a"] * 3)},
        {"coords": POINTS, "features": POINTS, "offsets": np.array([0, 4, 9])},
        {"points": POINTS},
    ]
    arrays = rng.choice(choices)
    for _ in range(rng.randrange(3)):
        arrays[rng.choice(list(arrays))] = odd_array(rng)
    return arrays
