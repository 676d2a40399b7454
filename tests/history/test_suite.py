"""Which cells a suite measures, and how its metrics share launches."""

import json

import pytest

from feedbench.history import suite
from feedbench.history.env_vars import options_for
from feedbench.history.launches import Launches, unavailable
from feedbench.system.gpus import nvml
from tests.support.fake_pynvml import GPU
from tests.support.paths import LOADERS


@pytest.mark.slow
def test_each_metrics_nth_call_reads_launch_n(tmp_path, monkeypatch):
    monkeypatch.delenv("ASV_ENV_DIR", raising=False)
    launches = Launches(tmp_path / "cell", f"{LOADERS}/plain.py:ten", {"epochs": 1})
    read = [launches.next(metric)[0] for metric in ("first_batch_s", "samples", "first_batch_s")]
    saved = [json.loads(file.read_text()) for file in sorted(tmp_path.glob("cell/*.json"))]
    assert [each["metrics"]["first_batch_s"] for each in saved] == [read[0], read[2]]
    assert read[1] == 40


def test_a_missing_framework_is_skipped_before_any_launch(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name != "tensorflow")
    with pytest.raises(NotImplementedError, match="not installed: tensorflow"):
        Launches(tmp_path, "tfdata", {}).skip_if_unavailable()


def test_one_switch_widens_the_grid(monkeypatch):
    monkeypatch.delenv("FEEDBENCH_GRID", raising=False)
    assert suite.grid("torch", gpus=(1,)) == (["torch"], [1])
    monkeypatch.setenv("FEEDBENCH_GRID", "full")
    assert suite.grid("torch", gpus=(1,)) == (["tfdata", "torch", "paddle", "fast"], [1, 4, 8])


def test_asv_skips_counts_that_the_host_lacks_but_never_a_host_with_no_gpu(monkeypatch):
    monkeypatch.setenv("FEEDBENCH_DEVICE", "cuda")
    monkeypatch.setattr(nvml, "visible", lambda: [GPU])
    assert unavailable("torch", gpus=1) is None
    assert unavailable("torch", gpus=4) == "4 GPUs are more than this host's 1"
    monkeypatch.setattr(nvml, "visible", list)
    assert unavailable("torch", gpus=4) is None
    both = {"step_time": 0.1, "model": "resnet50"}
    assert options_for("cuda", both) == {"model": "resnet50", "device": "cuda"}
    assert options_for("emulated", both) == {"step_time": 0.1, "device": "emulated"}


def test_a_suite_gets_relative_cpu_at_its_fewest_gpus_unless_it_declines():
    class Wide(suite.Suite):
        params = ["a", "b"], [4, 2, 8]

    class Narrow(Wide):
        params = ["c"], [8]

    class Without(Wide):
        track_relative_cpu = None

    class StillWithout(Without):
        params = ["d"], [1]

    assert Wide.track_relative_cpu.params == (["a", "b"], [2])
    assert Narrow.track_relative_cpu.params == (["c"], [8])
    assert StillWithout.track_relative_cpu is None


def test_emulated_storage_cannot_share_a_series_with_real_storage():
    class Slow(suite.Suite):
        params = ["fast"], [1]

        def options(self, gpus):
            return {"storage": "s3"}

    with pytest.raises(ValueError, match="as in fast:storage=s3"):
        Slow().setup("fast", 1)
