"""The limit for `classify`: libjpeg-turbo decodes each sample's crop, and nothing else is done.

The files are in memory, and the crops are chosen beforehand. It needs libturbojpeg 3.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

from feedbench.pipelines.readers.fast import turbojpeg
from feedbench.pipelines.workloads.classify import Classify, choose_crop

_BLOCK = 16  # A region must start at the left of one.
Region = tuple[bytes, int, int, int, int]


@cache
def _crops(data: str, samples: int) -> list[Region]:
    files = [path.read_bytes() for path in sorted(Path(data).rglob("*.jp*g"))]
    crops, workload = [], Classify()
    for sample in np.random.default_rng(0).permutation(samples).tolist():
        file = files[sample % len(files)]
        height, width, *_ = simplejpeg.decode_jpeg_header(file)
        draws = workload.random_draws(0, 0, sample)
        top, left, rows, columns, _ = choose_crop(height, width, draws)
        crops.append((file, top, left - left % _BLOCK, rows, columns + left % _BLOCK))
    return crops


def _decode(crops: list[Region]) -> dict[str, Any]:
    decoder = turbojpeg.of_this_thread()
    if not all(decoder.decode(*crop) for crop in crops):
        raise ValueError("libjpeg-turbo could not decode a crop")
    return {"id": np.arange(len(crops))}


def build(data: str, samples: int, batch_size: int, workers: int) -> Iterator[Any]:
    crops = _crops(data, samples)
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Any] = deque()
        for first in range(0, samples, batch_size):
            pending.append(pool.submit(_decode, crops[first : first + batch_size]))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)
