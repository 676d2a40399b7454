"""Memory and CPU time of real process trees whose size is known by construction."""

import pytest
from conftest import LOADERS

import feedbench
from feedbench.system.cgroup import Cgroup

MIB = 2**20


@pytest.mark.parametrize("kind", ["workers", "inherited", "mapped", "descriptor", "name"])
def test_memory_is_counted_once_however_it_is_held(kind):
    result = feedbench.run(f"{LOADERS}/plain.py:holds:kind={kind}", steps=10, step_time=0.005)
    held = result.metrics.peak_memory_bytes - result.metrics.baseline_memory_bytes
    assert 95 * MIB < held < 112 * MIB  # Each worker, and a resource tracker, adds a few MiB.
    assert max(result.series.memory.total_bytes) == result.metrics.peak_memory_bytes


def test_torchs_batches_in_flight_are_counted():
    target = f"{LOADERS}/with_frameworks.py:torch_in_flight"
    result = feedbench.run(target, steps=8, step_time=0.001)
    assert 8 * 16 * MIB <= max(result.series.memory.shared_bytes) <= 12 * 16 * MIB


@pytest.mark.parametrize("epochs", [1, 3])
def test_cpu_time_includes_workers_that_have_ended(epochs):
    target = f"{LOADERS}/plain.py:short_lived_workers"
    assert feedbench.run(target, epochs=epochs, step_time=0.001).metrics.cpu_s_per_sample > 0.009


def cgroup(tmp_path, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return Cgroup(tmp_path / "membership", tmp_path)


def test_cgroup_v2_takes_the_tightest_limit_above_it(tmp_path):
    files = {
        "job/cpu.max": "150000 100000\n",
        "job/memory.max": "1000\n",
        "job/memory.current": "700\n",
        "job/memory.stat": "anon 200\nactive_file 100\ninactive_file 400\n",
        "job/step/cpu.max": "max 100000\n",
        "job/step/memory.max": "max\n",
        "job/step/memory.events": "oom 3\noom_kill 2\n",
    }
    group = cgroup(tmp_path, "0::/job/step\n", files)
    assert (group.cpu_quota(), group.memory_limit()) == (1.5, 1000)
    assert (group.memory_available(), group.oom_kills()) == (800, 2)


def test_cgroup_v1_in_a_container_that_sees_only_its_own_group(tmp_path):
    files = {
        "cpu/cpu.cfs_quota_us": "-1\n",
        "cpu/cpu.cfs_period_us": "100000\n",
        "memory/memory.limit_in_bytes": "4096\n",
    }
    group = cgroup(tmp_path, "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n", files)
    assert (group.cpu_quota(), group.memory_limit()) == (None, 4096)
