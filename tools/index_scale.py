"""The time and memory that indexing takes, for 100,000 files and for a million.

Usage: python tools/index_scale.py
"""

import os
import tempfile
import time
import tracemalloc
from pathlib import Path

from feedbench.datasets.detect import open_source
from feedbench.datasets.source import Dataset

FILES_A_CLASS = 1000


def add_classes(root: Path, numbers: range) -> None:
    """Links with ImageNet's names. Indexing never opens them."""
    for number in numbers:
        folder = root / f"n{number:08}"
        folder.mkdir(parents=True)
        (first := folder / f"{folder.name}_0.JPEG").touch()
        for index in range(1, FILES_A_CLASS):
            os.link(first, f"{folder}/{folder.name}_{index}.JPEG")


def index(root: Path) -> tuple[float, int]:
    """Seconds, and the size of what every worker then maps."""
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        Dataset(open_source(str(root), Path(scratch), ("image",))).save(Path(scratch, "index"))
        seconds = time.perf_counter() - started
        return seconds, sum(file.stat().st_size for file in Path(scratch, "index").iterdir())


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root, times = Path(scratch), []
        for numbers in (range(100), range(100, 1000)):
            add_classes(root, numbers)
            seconds, size = min(index(root) for _ in range(3))
            times.append(seconds)
            print(f"{numbers.stop * FILES_A_CLASS:,} files: {seconds:.2f} s, {size >> 20} MiB")
        tracemalloc.start()
        index(root)
        peak = tracemalloc.get_traced_memory()[1]
        print(f"time ratio {times[1] / times[0]:.1f}; {peak >> 20} MiB at most while indexing")


if __name__ == "__main__":
    main()
