"""`feedbench compare` on real processes."""

import json
import subprocess
import venv

import pytest

import feedbench
from tests.support.paths import LOADERS
from tests.support.processes import FEEDBENCH, wait_for

pytestmark = pytest.mark.slow


def test_compare_ranks_a_sweep_and_reports_a_failure_with_the_rest(command, tmp_path):
    files = {kind: tmp_path / f"out.{kind}" for kind in ("html", "csv", "markdown")}
    options = [word for kind, file in files.items() for word in (f"--{kind}", file)]
    targets = "plain.py:holds:kind=inherited,mib=20|60", "plain.py:raises"
    done = command(
        "compare",
        *targets,
        "--gpus",
        "1,2",
        "--rounds",
        2,
        "--step-time",
        0.001,
        "--steps",
        8,
        *options,
    )
    assert (done.status, done.result["kind"]) == (3, "compare")
    assert [each["status"] for each in done.result["results"]] == ["ok"] * 8 + ["failed"] * 2
    memory = [each for each in done.result["comparisons"] if each["metric"] == "added_memory_bytes"]
    assert [each["ratio"] and each["ratio"] > 2 for each in memory] == [True, True, None, None]
    assert "KeyError" in done.output
    assert all("mib=60" in file.read_text() for file in files.values())


def test_a_target_can_be_compared_with_itself():
    target = f"{LOADERS}/plain.py:ten"
    comparison = feedbench.compare([target, target], rounds=1, epochs=1, step_time=0.001)
    assert {each.target for each in comparison.comparisons} == {f"{target} #2"}
    assert {each.verdict for each in comparison.comparisons} == {"unclear"}
    assert json.dumps(comparison.to_dict())


def test_every_target_is_checked_before_any_is_launched(command):
    done = command("compare", "plain.py:hangs", "troch")
    assert done.status == 2
    assert "round 1" not in done.output


def bare_python(folder, mib):
    """It has one package, and neither feedbench nor anything that feedbench needs."""
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    (site / "holder.py").write_text(f"held = bytearray(b'1') * ({mib} << 20)")
    (site / f"holder-{mib}.0.dist-info").mkdir()
    (site / f"holder-{mib}.0.dist-info/METADATA").write_text(f"Name: holder\nVersion: {mib}.0\n")
    return folder


def test_each_python_is_measured_with_its_own_packages(command, tmp_path):
    old, new = bare_python(tmp_path / "old", 1), bare_python(tmp_path / "new env", 61)
    (tmp_path / "loader.py").write_text("import holder\ndef build(): return [{'id': [1]}] * 10")
    pythons = "--python", old, "--python", new / "bin/python"
    done = command("compare", f"{tmp_path}/loader.py:build", *pythons, "--epochs=1", "--rounds=1")
    assert done.status == 0, done.output
    assert done.finding("environment-changed")["evidence"]["packages"] == {
        "holder": ["1.0", "61.0"]
    }
    assert "holder 1.0 -> 61.0" in done.output
    before, after = (each["metrics"]["peak_memory_bytes"] for each in done.result["results"])
    assert after - before == pytest.approx(60 * 2**20, rel=0.05)
    refused = command("compare", "torch", "--python", old)
    assert refused.status == 2
    assert f"{old}/bin/python -m pip install torch" in refused.output


@pytest.mark.parametrize("python", ["/no/such/python", "/bin/true", "/etc"])
def test_what_is_no_python_is_refused(python):
    with pytest.raises(feedbench.UsageError, match=f"--python {python}"):
        feedbench.compare("fast", python=[python])


def test_a_killed_compare_keeps_its_finished_launches(tmp_path):
    saved, options = tmp_path / "out.json", ["--rounds=1000", "--epochs=1", "--step-time=0"]
    words = [*FEEDBENCH, "compare", "plain.py:ten", "plain.py:no_parameters", *options]
    with subprocess.Popen(
        [*words, "--json", saved], cwd=LOADERS, stderr=subprocess.DEVNULL
    ) as running:
        try:
            wait_for(lambda: saved.exists() and len(feedbench.Comparison.load(saved).results) > 1)
        finally:
            running.kill()
    kept = feedbench.Comparison.load(saved)
    assert [row.status for row in kept.ranking] == ["ok", "ok"]
    assert kept.findings[0].code == "interrupted"
