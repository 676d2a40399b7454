"""Real asv on the suites, and on the repository and results that the release left with a user."""

import json
import math
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UNITS = {
    "track_step_time": "seconds",
    "track_peak_memory": "bytes",
    "track_seconds_per_sample": "seconds",
    "track_cpu_per_sample": "seconds",
    "track_first_batch": "seconds",
}
DEFAULT = {
    "reference.Classify": (["tfdata", "torch", "paddle"], [1, 4, 8]),
    "reference.Segment": (["paddle"], [1]),
    "reference.Detect": (["tfdata"], [1]),
    "reference.Speech": (["torch"], [1]),
    "reference.Voxels": (["torch"], [1]),
}
FULL = dict.fromkeys(DEFAULT, (["tfdata", "torch", "paddle", "fast"], [1, 4, 8]))
CACHES = "cache_at=after,shuffle=64", "cache_at=after,shuffle=8", "cache=none,shuffle=64"
PARSER = "examples/native_parser.py:build:features="
FAILURES = {
    "failures.CacheGrowth": ([f"tfdata:{each}" for each in CACHES], [1]),
    "failures.SortedBatches": (["torch:order=sorted", "torch:order=shuffled"], [1]),
    "failures.NativeLeak": ([PARSER + each for each in ("1", "3", "12", "12,free=true")], [1]),
    "failures.SingleReader": (["paddle:mode=single", "paddle:mode=multiprocess"], [1, 4]),
}
INIT = "loader.py:build", "--step-time=0.001", "--epochs=3", "--workflow"
WORKFLOW = ".github/workflows/feedbench.yml"
EDITED_SUITE = """
class Edited(Loader):
    version = "7"
    params = (["loader.py:build", "fast:cache=decoded"], [2, 4])
    timeout = 99
"""


def discover(user, **variables):
    user.asv("run", "--bench", "just-discover", **variables)
    return json.loads((user.folder / ".asv/results/benchmarks.json").read_text())


def assert_listed(found, suites, version="1"):
    for suite, axes in suites.items():
        for track, unit in UNITS.items():
            benchmark = found[f"{suite}.{track}"]
            assert (benchmark["unit"], benchmark["version"]) == (unit, version), benchmark
            assert benchmark["param_names"] == ["reader", "gpus"]
            for now, then in zip(benchmark["params"], axes, strict=True):
                assert set(map(repr, then)) <= set(now), benchmark


def changes(dashboard):
    """Not the intervals, nor which neighbours they leave possible."""
    names = "workload reader gpus machine metric unit verdict results_before results_after".split()
    causes = "commit previous commits packages verdict".split()
    return {
        effect["benchmark"]: (
            [
                {key: change[end][key] for key in "hash subject author time url position".split()}
                for end in causes[:2]
            ],
            [change[name] for name in causes[2:]],
            [effect[name] for name in names],
            [float(f"{effect[name]:.6g}") for name in ("before", "after", "ratio")],
        )
        for change in dashboard["changes"]
        for effect in change["effects"]
    }


@pytest.fixture
def repository(user):
    user.restore_commits()
    user.restore("init")
    return user


@pytest.mark.parametrize(
    ("grid", "suites"),
    [("", DEFAULT), ("failures", DEFAULT | FAILURES), ("full", FULL | FAILURES)],
    ids=["default", "failures", "full"],
)
def test_the_reference_benchmarks(grid, suites, user):
    user.restore_commits()
    config = json.loads((ROOT / "asv.conf.json").read_text())
    config["benchmark_dir"] = str(ROOT / config["benchmark_dir"])
    config |= {"repo": ".", "env_dir": ".asv/env", "results_dir": ".asv/results"}
    (user.folder / "asv.conf.json").write_text(json.dumps(config))
    found = discover(user, **{"FEEDBENCH_GRID": grid} if grid else {})
    assert_listed(found, suites)
    assert any(name.startswith("failures.") for name in found) == bool(grid)


def test_init_writes_the_same_benchmarks_and_a_user_can_add_more(user):
    user.restore_commits()
    user.feedbench("init", *INIT, "--gpus=1,4")
    with open("asv_benchmarks/loader.py", "a") as suite:
        suite.write(EDITED_SUITE)
    found = discover(user)
    assert_listed(found, {"loader.Loader": (["loader.py:build"], [1, 4])})
    assert_listed(
        found, {"loader.Edited": (["loader.py:build", "fast:cache=decoded"], [2, 4])}, "7"
    )
    assert found["loader.Edited.track_step_time"]["timeout"] == 99
    assert "feedbench check loader.py:build" in Path(WORKFLOW).read_text()


def test_stored_results_give_the_stored_dashboard(repository, stored):
    repository.restore("asv-results", ".asv/results")
    now, then = (
        repository.json("dashboard"),
        json.loads((stored / "json/dashboard.json").read_text()),
    )
    assert {key: now[key] for key in then if key != "changes"} | {
        "changes": then["changes"]
    } == then
    assert changes(now) == changes(then)
    [change], [released] = now["changes"], then["changes"]
    for one, other in ((change, released), (change["effects"][0], released["effects"][0])):
        assert {key: type(one[key]) for key in other} == {key: type(other[key]) for key in other}
    assert change["packages"] == [{"name": "holder", "before": "1.0", "after": "2.0"}]
    assert Path(".asv/html/dashboard.html").exists()

    # The stored timings were judged at the host's usual speed, which only these files record.
    for file in Path(".asv/results").glob("*/*.launches"):
        file.unlink()
    assert changes(repository.json("dashboard")) != changes(then)


def test_stored_results_of_the_reference_benchmarks_open(repository):
    repository.restore("asv-reference", "ci/results")
    config = {"version": 1, "project": "feedbench", "repo": "..", "results_dir": "results"}
    Path("ci/asv.conf.json").write_text(json.dumps(config))
    repository.git("branch", "release")
    found = repository.json("dashboard", "--config=ci/asv.conf.json", "--branch=release")
    assert (found["branch"], found["measured_commits"]) == ("release", 1)
    assert ["218c8320" in note for note in found["notes"]] == [True]  # It is not on this branch.


def test_the_released_workflow_continues_the_stored_history(repository):
    repository.restore("asv-results", ".asv/results")
    repository.git("commit", "--allow-empty", "--message=Change nothing")
    steps = re.findall(r"(?:asv run|feedbench dashboard) [^|\n]*", Path(WORKFLOW).read_text())
    measure, build = steps
    variables = {"FEEDBENCH_MACHINE": "github", "FEEDBENCH_DEVICE": "emulated"}
    repository.run("sh", "-c", f"{measure} --attribute rounds=1", **variables)
    [file] = Path(".asv/results/github").glob("*-feedbench-py3.*-deviceemulated*.json")
    results = json.loads(file.read_text())["results"]
    for track in UNITS:
        [value], params, version, *_ = results[f"loader.Loader.{track}"]
        # These two are skipped, as NaN, if a busy host spoils the one drained epoch.
        assert value > 0 or (track.endswith("_per_sample") and math.isnan(value))
        assert (params, version) == ([["'loader.py:build'"], ["1"]], "1")
    assert "numpy==" in file.with_suffix(".packages").read_text()
    assert "loader.Loader.track_step_time" in file.with_suffix(".launches").read_text()
    repository.run("sh", "-c", f"mkdir -p .asv/site && {build} --json changes.json")
    found = json.loads(Path("changes.json").read_text())
    assert (found["measured_commits"], found["notes"]) == (3, [])
    assert "Change nothing" in Path(".asv/site/index.html").read_text()


def test_the_device_variable_names_another_environment(repository):
    discover(repository, FEEDBENCH_DEVICE="cpu")
    [info] = Path(".asv/env").glob("*/asv-env-info.json")
    assert json.loads(info.read_text())["requirements"]["device"] == "cpu"
