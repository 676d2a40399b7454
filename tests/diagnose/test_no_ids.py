"""The data checks on real loaders whose batches have no ids."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

COVERAGE = {"duplicates", "missing samples"}
# Each loader's GPUs, the start or a part of each finding, and the checks that cannot be made.
CASES = {
    "torch_healthy": (2, {}, set()),
    "torch_own_files": (2, {}, set()),
    "torch_split": (1, {}, {"missing samples"}),
    "torch_weighted": (1, {}, COVERAGE),
    "torch_shuffles_itself": (1, {}, COVERAGE),
    "torch_sharded_stream": (1, {}, set()),
    "torch_no_augmentation": (1, {}, {"augmentation"}),
    "torch_no_sampler": (2, {"duplicates": "Every rank reads all the data"}, set()),
    "torch_stream_twice": (1, {"duplicates": "400 samples, against 200"}, set()),
    "torch_stream_with_gaps": (1, {"missing": "100 are missing"}, set()),
    "torch_split_for_four": (1, {"missing": "__len__ is 200"}, set()),
    "torch_epoch_per_worker": (1, {"epoch-length": "1,600 samples a rank"}, {"missing samples"}),
    "torch_too_many_shares": (2, {"missing": "4 shares, for 2 ranks"}, set()),
    "torch_short_sampler": (1, {"missing": "100 of the dataset's 200"}, set()),
    "torch_no_set_epoch": (2, {"frozen-order": "warning: "}, {"mixing"}),
    "torch_forked_generator": (1, {"repeated-augmentation": "worker and every epoch"}, set()),
    "torch_seeded_by_worker": (1, {"repeated-augmentation": "Every epoch draws"}, set()),
    "torch_cached": (1, {"repeated-augmentation": "only in the first"}, set()),
    "torch_seeded_by_index": (1, {"repeated-augmentation": "draws from `numpy.random`"}, set()),
    "tf_file_twice": (1, {"duplicates": "no_ids.py more"}, {"missing samples", "order", "mixing"}),
    "tf_healthy": (2, {}, set()),
    "tf_unsharded": (2, {"duplicates": "Every rank reads all the data"}, set()),
    "tf_sharded_late": (2, {"duplicates": "Shard before shuffling"}, {"mixing"}),
    "tf_one_shuffle": (1, {"frozen-order": "warning: "}, COVERAGE | {"mixing"}),
    "tf_cached": (1, {"repeated-augmentation": "a map has random ops"}, {"missing samples"}),
    "tf_small_buffer": (1, {"weak-shuffle": "of the 10 values"}, COVERAGE),
    "paddle_padded": (2, {"padding": "1 sample of 200"}, set()),
    "paddle_seeded_workers": (1, {"repeated-augmentation": "`numpy.random`"}, set()),
}
CHECK_OF = {"repeated-augmentation": "augmentation", "missing": "missing samples"}


@cache
def verdicts(prefix):
    gpus = {name: case[0] for name, case in CASES.items() if name.startswith(prefix)}
    probe = "-m", "tests.support.data_probe", prefix.replace("tf", "tensorflow"), json.dumps(gpus)
    root = Path(__file__).parents[2]
    return json.loads(subprocess.check_output([sys.executable, *probe], cwd=root).splitlines()[-1])


@pytest.mark.parametrize("name", CASES)
def test_the_verdict(name):
    _, expected, unchecked = CASES[name]
    verdict = verdicts(name.partition("_")[0])[name]
    assert verdict["found"].keys() == expected.keys()
    for code, words in expected.items():
        assert words in verdict["found"][code]
    assert verdict["gaps"].keys() - {CHECK_OF.get(code, code) for code in expected} == unchecked
