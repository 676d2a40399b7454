"""How often `feedbench check` fails a CPU-bound loader, at each true slowdown."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

_SAMPLE = """
import numpy as np

def load(index):
    for _ in range({work}):
        sum(number * number % 7 for number in range(100))
    return {{"id": index, "image": np.zeros(256, np.float32)}}
"""
_LOADERS = {
    "plain": """
def build(batch_size=16):
    for start in range(0, 16384, batch_size):
        yield [load(index) for index in range(start, start + batch_size)]
""",
    "torch": """
from torch.utils.data import DataLoader

class Samples:
    def __len__(self):
        return 16384

    def __getitem__(self, index):
        return load(index)

def build(batch_size=16, workers=2):
    return DataLoader(Samples(), batch_size, shuffle=True, num_workers=workers)
""",
}
_WORK = 400


def check_once(repository: Path) -> tuple[str, float]:
    started = time.monotonic()
    words = "check", "loader.py:build", "--base", "HEAD", "--json", "/dev/stdout"
    done = subprocess.run(
        [sys.executable, "-m", "feedbench", *words], cwd=repository, capture_output=True
    )
    return json.loads(done.stdout)["outcome"], time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("percents", type=int, nargs="*", default=[0, 20])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--loader", choices=_LOADERS, default="plain")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        loader = Path(scratch, "loader.py")
        loader.write_text(_SAMPLE.format(work=_WORK) + _LOADERS[args.loader])
        author = "-c", "user.name=feedbench", "-c", "user.email=feedbench@example.com"
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "Add the loader"]):
            subprocess.run(["git", *words], cwd=scratch, check=True, capture_output=True)
        for percent in args.percents:
            work = _WORK * (100 + percent) // 100
            loader.write_text(_SAMPLE.format(work=work) + _LOADERS[args.loader])
            outcomes, seconds = zip(
                *(check_once(Path(scratch)) for _ in range(args.runs)), strict=True
            )
            print(
                f"{args.loader}, {percent}% more work: {dict(Counter(outcomes))}; "
                f"median {statistics.median(seconds):.0f} s, longest {max(seconds):.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
