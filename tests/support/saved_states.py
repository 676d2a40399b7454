"""Loaders whose states are kept in pipelines/saved_states.json. Run it to print this version's."""

import json
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedbench import FastLoader
from tests.support import stores

STEPS = 5


def photos(root):
    return stores.write_files(root, {f"{at % 2}/{at}.jpg": stores.jpeg(0) for at in range(33)})


def padded_tokens(root):
    """It is small in the file, and more than one window once decoded."""
    ids = pa.ListArray.from_arrays(np.arange(1201) * 8192, np.ones(1200 * 8192, "i8"))
    pq.write_table(pa.table({"input_ids": ids}), root / "a.parquet", 100)
    return root / "a.parquet"


CASES = {
    "folder": (photos, {"size": 8}),
    "folder, two ranks": (photos, {"size": 8, "rank": 1, "world_size": 2}),
    "sorted parquet": (stores.sorted_parquet, {"size": 8, "rank": 1, "world_size": 4}),
    "padded tokens": (padded_tokens, {"workload": "text"}),
}


def loader(case, root):
    write, options = CASES[case]
    return FastLoader(write(root), batch_size=4, **options)


def saved(case):
    with tempfile.TemporaryDirectory() as root:
        (own := loader(case, Path(root))).set_epoch(3)
        batches = iter(own)
        next(batches)
        return own.state_dict(), [each["id"].tolist() for each in islice(batches, STEPS)]


if __name__ == "__main__":
    print(json.dumps({case: saved(case) for case in CASES}))
