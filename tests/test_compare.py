import csv
import io
import json
import venv
from pathlib import Path

import numpy as np
import pytest
from conftest import LOADERS
from msgspec.structs import replace
from scipy import stats

import feedbench
from feedbench.analysis import intervals
from feedbench.compare import view
from feedbench.compare.ranking import assemble
from feedbench.measure.target import expand_sweeps
from feedbench.model.comparison import Estimate
from feedbench.model.findings import Finding
from feedbench.report import html

RESULT = feedbench.Result.load(Path(__file__).parent / "released/stored/json/earlier/run.json")


def launches(*capacities, mib=100, findings=()):
    memory = {"added_memory_bytes": mib * 2**20}
    metrics = [
        replace(RESULT.metrics, capacity_samples_per_s=each, **memory) for each in capacities
    ]
    return [replace(RESULT, metrics=each, findings=list(findings)) for each in metrics]


def test_the_interval_is_welchs():
    target, baseline = [12, 13, 15, 14], [10, 10.2, 9.9]
    wanted = stats.ttest_ind(
        np.log(target), np.log(baseline), equal_var=False
    ).confidence_interval()
    found = intervals.ratio(target, baseline)
    assert [found.low, found.high] == pytest.approx(np.exp(wanted))


@pytest.mark.parametrize("noise", [(0.05, 0.05), (0.02, 0.1)])
def test_the_interval_holds_the_truth_about_95_times_in_100(noise):
    rng = np.random.default_rng(0)
    found = [
        intervals.ratio(1.2 * rng.lognormal(0, noise[0], 3), rng.lognormal(0, noise[1], 3))
        for _ in range(1000)
    ]
    assert 930 <= sum(each.low <= 1.2 <= each.high for each in found) <= 985


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.01, 1.04, "same"),
        (1.01, 1.2, "better"),
        (0.7, 0.9, "worse"),
        (0.9, 1.2, "unclear"),
        (None, None, "unclear"),
    ],
)
def test_verdicts(low, high, verdict):
    assert intervals.verdict(Estimate(1, low, high), higher_is_better=True) == verdict


def test_the_ranking_says_who_cannot_be_told_apart():
    comparison = assemble(
        {
            ("slow", 1): launches(500, 510, 490, mib=50),
            ("a", 1): launches(1000, 1100, 950),
            ("b", 1): launches(1050, 1000, 1100, mib=300),
        }
    )
    places = [(row.target, row.speed_rank, row.memory_rank) for row in comparison.ranking]
    assert places == [("b", 1, 3), ("a", 1, 2), ("slow", 3, 1)]
    assert view.headline(comparison) == (
        "Fastest on 1 emulated GPU: b, which cannot be told from a. Least memory: slow."
    )
    of_a = {each.metric: each for each in comparison.comparisons if each.target == "a"}
    assert of_a["capacity_samples_per_s"].verdict == "better"
    assert (of_a["added_memory_bytes"].ratio, of_a["added_memory_bytes"].verdict) == (
        pytest.approx(2),
        "worse",
    )
    assert of_a["step_s"].verdict == "same"


def test_users_text_stays_text_and_other_pixels_are_marked_everywhere():
    name = "=1+2|<img src=x>*"
    marked = launches(5, 6, findings=[Finding("pixels-differ", "info", "")])
    comparison = assemble({("a", 1): launches(1, 2), (name, 1): marked})
    [row, _] = csv.DictReader(io.StringIO(view.csv_file(comparison).decode()))
    assert (row["target"], row["notes"]) == (f"'{name}", "other pixels")
    markdown, page = (
        view.markdown(comparison).decode(),
        html.comparison_page(comparison).decode(),
    )
    assert r"| =1+2\|\<img src=x\>\* |" in markdown
    assert "<img src=x>" not in page
    assert "other pixels" in markdown and "<td>other pixels</td>" in page


def test_sweeps():
    assert expand_sweeps('m.py:f:a=1|2,b="x|y",c=u|v') == [
        f'm.py:f:a={a},b="x|y",c={c}' for a in (1, 2) for c in "uv"
    ]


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


def test_noise_does_not_earn_a_better_rank():
    paces = {"a": (100, 101, 99), "b": (80, 81, 79), "noisy": (30, 70, 140)}
    comparison = assemble({(name, 1): launches(*each) for name, each in paces.items()})
    assert [row.speed_rank for row in comparison.ranking] == [1, 2, 2]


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
