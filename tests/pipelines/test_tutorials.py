"""Scripts as the frameworks' tutorials write them, with FastLoaders to train and validate."""

import json
import os
import subprocess
import sys

import pytest
from PIL import Image

from tests.support import stores
from tests.support.paths import SUPPORT

pytestmark = pytest.mark.slow

TORCHRUN = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
TRAINED = 3 * 14


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A class is a colour. `val` lacks the first, so a shifted label would cost all accuracy."""
    counts = {"train": {"blue": 14, "lime": 14, "red": 14}, "val": {"lime": 6, "red": 6}}
    files = {
        f"{split}/{colour}/{index}.jpg": stores.encoded(Image.new("RGB", (24, 20), colour))
        for split, colours in counts.items()
        for colour, count in colours.items()
        for index in range(count)
    }
    return stores.write_files(tmp_path_factory.mktemp("colours"), files)


def reports(folder, launcher, script, *arguments, **variables):
    words = sys.executable, *launcher.split(), SUPPORT / "tutorials" / script, *arguments
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | variables
    done = subprocess.run(words, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


@pytest.mark.parametrize(
    ("launcher", "script", "strategy", "ranks"),
    [
        ("", "with_torch.py", "", 1),
        (TORCHRUN, "with_torch.py", "", 2),
        ("", "with_lightning.py", "auto", 1),
        ("", "with_lightning.py", "ddp", 2),
        ("", "with_lightning.py", "ddp_spawn", 2),
    ],
    ids=["torch", "torchrun", "lightning", "lightning-ddp", "lightning-spawn"],
)
def test_a_torch_script_learns_from_every_sample_once_an_epoch(
    data, tmp_path, request, launcher, script, strategy, ranks
):
    if ranks > 1:
        request.getfixturevalue("only_loopback")
    found = reports(tmp_path, launcher, script, data, strategy)
    assert [each["accuracy"] for each in found] == [1] * ranks
    epochs = [[id for each in found for id in each["epochs"][epoch]] for epoch in range(5)]
    assert [sorted(each) for each in epochs] == [[*range(TRAINED)]] * 5
    assert len({*map(tuple, epochs)}) == 5


@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_a_keras_script_learns(data, tmp_path, backend):
    assert reports(tmp_path, "", "with_keras.py", data, KERAS_BACKEND=backend) == [{"accuracy": 1}]


def test_torchs_tensors_are_contiguous_and_can_be_pinned(tmp_path):
    for write in (stores.yolo, stores.voc, stores.videos, stores.audio_folder, stores.npz_events):
        (tmp_path / write.__name__).mkdir()
        write(tmp_path / write.__name__)
    words = sys.executable, SUPPORT / "tensors_probe.py"
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
