"""Real asv on the new benchmarks, and the history that ff203a9 left with a user."""

import json
from pathlib import Path

import pytest

from ..conftest import restore
from ..test_released_history import ROOT, WORKFLOW, assert_listed, changes, discover

pytestmark = pytest.mark.slow

READERS = ["tfdata", "torch", "paddle", "fast"]
PAGE = Path(".asv/html/dashboard.html")


def assert_has_relative_cpu(found, suite, readers):
    benchmark = found[f"{suite}.track_relative_cpu"]
    assert (benchmark["unit"], benchmark["version"], benchmark["rounds"]) == ("kernels", "1", 9)
    assert benchmark["param_names"] == ["reader", "gpus"]
    assert set(map(repr, readers)) <= set(benchmark["params"][0])
    assert benchmark["params"][1] == ["1"]  # The suite's fewest GPUs.


def stages(dashboard):
    return {
        effect["benchmark"]: [
            (each["name"], each["where"], f"{each['before_s']:.6g}", f"{each['after_s']:.6g}")
            for each in effect["stages"]
        ]
        for change in dashboard["changes"]
        for effect in change["effects"]
    }


@pytest.fixture
def repository(user, written):
    """Two commits of `loader.py`, of which the second has a slower `augment`."""
    user.git("init", "--initial-branch=main", "--object-format=sha1")
    user.run("sh", "-c", 'git fast-import < "$0"', written / "commits.fast-export")
    user.git("reset", "--hard")
    return user


def test_the_new_reference_benchmarks(repository):
    config = json.loads((ROOT / "asv.conf.json").read_text())
    config["benchmark_dir"] = str(ROOT / config["benchmark_dir"])
    config |= {"repo": ".", "env_dir": ".asv/env", "results_dir": ".asv/results"}
    Path("asv.conf.json").write_text(json.dumps(config))
    found = discover(repository, FEEDBENCH_GRID="full")
    for suite in ("reference.Text", "reference.Video"):
        assert_listed(found, {suite: (READERS, [1, 4, 8])})
    assert_has_relative_cpu(found, "reference.Classify", READERS)


def test_init_tracks_a_script_and_a_suite_can_leave_out_relative_cpu(repository):
    repository.git("add", "train.py")
    repository.feedbench("init", "--gpus=1,4", "--pages", "--", "python", "train.py")
    with open("asv_benchmarks/loader.py", "a") as suite:
        suite.write("\nclass Edited(Loader):\n    track_relative_cpu = None\n")
    found, targets = discover(repository), ["script -- python train.py"]
    assert_listed(found, dict.fromkeys(["loader.Loader", "loader.Edited"], (targets, [1, 4])))
    assert_has_relative_cpu(found, "loader.Loader", targets)
    assert "loader.Edited.track_relative_cpu" not in found
    assert "actions/deploy-pages" in Path(WORKFLOW).read_text()


def test_stored_results_give_the_stored_dashboard(repository, written):
    repository.restore("init")
    restore(written / "asv-results", repository.folder / ".asv/results")
    now = repository.json("dashboard")
    then = json.loads((written / "json/dashboard.json").read_text())
    assert (now["measured_commits"], now["notes"]) == (2, [])
    assert changes(now) == changes(then)
    assert stages(now) == stages(then)

    # Only the page shows the forecasts: these are the newest, for 1, 4 and 8 GPUs.
    cores = ["15.6 cores", "62.4 cores", "124.8 cores"]
    assert all(each in PAGE.read_text() for each in cores)

    # Both came from the files beside the results.
    for suffix in ("needs", "stages"):
        for file in Path(".asv/results").glob(f"*/*.{suffix}"):
            file.unlink()
    assert not any(stages(repository.json("dashboard")).values())
    assert not any(each in PAGE.read_text() for each in cores)


def test_a_run_measures_relative_cpu(repository):
    repository.restore("init")
    chosen = "--bench=track_relative_cpu", "--attribute=rounds=1"
    repository.asv("run", *chosen, "HEAD^!", FEEDBENCH_MACHINE="example")
    [file] = Path(".asv/results/example").glob("*-feedbench-*.json")
    [value], *_ = json.loads(file.read_text())["results"]["loader.Loader.track_relative_cpu"]
    assert value > 0
