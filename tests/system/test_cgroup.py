"""Limits and counters, from constructed cgroup files."""

import pytest

from feedbench.system import host
from feedbench.system.cgroup import Cgroup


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


def test_without_a_count_of_its_own_no_kill_is_claimed(tmp_path):
    assert cgroup(tmp_path, "0::/\n", {}).oom_kills() is None


def test_cgroup_v2_heeds_memory_high_and_counts_reclaimable_slab_as_free(tmp_path):
    files = {
        "job/memory.max": "1000\n",
        "job/memory.high": "800\n",
        "job/memory.current": "700\n",
        "job/memory.stat": "anon 100\ninactive_file 200\nslab_reclaimable 350\nslab 400\n",
    }
    group = cgroup(tmp_path, "0::/job\n", files)
    assert (group.memory_limit(), group.memory_available()) == (800, 650)


@pytest.mark.parametrize(("grouped", "limit"), [(0, 950), (1, 850)])
def test_a_group_that_is_killed_whole_gets_a_wider_margin(tmp_path, monkeypatch, grouped, limit):
    files = {
        "pod/memory.oom.group": f"{grouped}\n",
        "pod/memory.max": "1000\n",
        "pod/job/memory.oom.group": "0\n",
    }
    group = cgroup(tmp_path, "0::/pod/job\n", files)
    monkeypatch.setattr(host, "Cgroup", lambda: group)
    assert (host.default_memory_limit(), host.describe().oom_group) == (limit, grouped)


@pytest.mark.parametrize(
    ("membership", "file", "text"),
    [
        ("0::/job", "job/cpu.stat", "nr_throttled 9\nthrottled_usec 2500000\n"),
        ("3:cpu,cpuacct:/job", "cpu/job/cpu.stat", "nr_throttled 9\nthrottled_time 2500000000\n"),
    ],
)
def test_throttling(tmp_path, membership, file, text):
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(text)
    assert Cgroup(tmp_path / "cgroup", tmp_path).throttled_s() == pytest.approx(2.5)
