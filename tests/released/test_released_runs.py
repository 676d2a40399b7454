"""Short real runs: options take effect, statuses hold, and the JSON keeps its fields."""

import csv
import json
import signal
import sys
import time
from pathlib import Path

import pytest

import feedbench

OPTIONS = {
    "workload": "segment",
    "data": "photos",
    "gpus": 2,
    "device": "emulated",
    "feed": "per-gpu",
    "batch_size": 2,
    "workers": 3,
    "step_time": 0.002,
    "host_share": 0.25,
    "epochs": 3,
    "samples": 40,
    "seed": 7,
    "cold": True,
    "id_key": "key",
    "memory_limit": "2GiB",
    "timeout": 90,
}
SETTINGS = {"size": 224, "tag": "a b"}
IN_EFFECT = OPTIONS | {"memory_limit": 2 * 2**30, "settings": SETTINGS}
FLAGS = [
    f"--{name.replace('_', '-')}" + f"={value}" * (value is not True)
    for name, value in OPTIONS.items()
] + ["--set", "size=224", "--set", "tag=a b"]
QUICK = "--epochs=1", "--step-time=0"
# Figures that one host or launch gives and another does not.
MAY_BE_NULL = """cpu_model cpu_quota allocator memory_limit_bytes shm_bytes file_system
page_cache_served read_bytes storage_read_bytes cpu_s fault cuda error gpu ratio low high cost base
working_tree cpu_s_per_sample cores_needed capacity_samples_per_s break_even_step_s
epoch_gap_s""".split()
MAY_BE_EMPTY = "findings speed_ties memory_ties notes architectures missing_libraries unmet".split()
# Their keys come from the host, or from what was found.
FREE_KEYS = "packages variables evidence".split()
JOB = "import time\nfor _ in range(20): print('took 0.25 s', flush=True); time.sleep(0.03)\nexit(7)"


def json_type(value):
    return float if type(value) is int else type(value)


def assert_same_fields(now, stored, where):
    if stored is None or (now is None and where[-1] in MAY_BE_NULL):
        return
    assert json_type(now) is json_type(stored), where
    if isinstance(stored, dict) and where[-1] not in FREE_KEYS:
        for key, value in stored.items():
            if key in now:
                assert_same_fields(now[key], value, (*where, key))
            else:  # Only these two leave out what was not measured.
                unmeasured = where[-2:] == ("ranking", "metrics") and key in MAY_BE_NULL
                assert unmeasured or (where[-1], key) == ("windows", "capacity"), (*where, key)
    elif isinstance(stored, list):
        assert now or not stored or where[-1] in MAY_BE_EMPTY, where
        for one, other in zip(now, stored, strict=False):
            assert_same_fields(one, other, where)


def values(content, names):
    return {name: content[name] for name in names}


def codes(content):
    return [finding["code"] for finding in content["findings"]]


def calls(user):
    return [json.loads(line) for line in (user.folder / "calls.jsonl").read_text().splitlines()]


# Each of these is the command that wrote the stored file of its kind.


@pytest.fixture(scope="module")
def run(new_user):
    user = new_user()
    return user, user.json("run", "loaders.py:declares_all", *FLAGS, "--html=page.html")


@pytest.fixture(scope="module")
def compare(new_user):
    user = new_user()
    files = "--html=page.html", "--csv=table.csv", "--markdown=table.md"
    words = "loaders.py:sound:batch_size=2|4", "--rounds=2", "--epochs=3", "--step-time=0.001"
    return user, user.json("compare", *words, *files)


@pytest.fixture(scope="module")
def diagnose(new_user):
    user = new_user()
    words = "loaders.py:repeats", "--epochs=3", "--step-time=0.001"
    return user, user.json("diagnose", *words, "--html=page.html", status=1)


@pytest.fixture(scope="module")
def check(new_user):
    """The stored workflow's own command, on a commit that takes four times the memory."""
    user = new_user()
    user.restore_commits()
    user.restore("init")
    text = (user.folder / ".github/workflows/feedbench.yml").read_text()
    words = text[text.index("feedbench check loader.py") : text.index("| tee")].replace("\\", "")
    return user, user.json(*words.split()[1:], status=1)


@pytest.fixture(scope="module")
def watch(new_user):
    user = new_user()
    flags = r"--step-pattern=took (\S+) s", "--memory-limit=2GB", "--html=page.html"
    return user, user.json("watch", *flags, "--", "python", "-c", JOB, status=7)


@pytest.fixture(scope="module")
def doctor(new_user, python_without):
    user = new_user()
    user.python = python_without(("tensorflow", "paddle"))
    # With the GPUs hidden it fails on every host.
    words = "--require-gpu", "--timeout=200"
    return user, user.json("doctor", *words, status=1, CUDA_VISIBLE_DEVICES="")


@pytest.fixture(scope="module")
def inspect(new_user):
    user = new_user()
    (user.folder / "photos/train/dog/page.jpg").write_text("<html>404</html>")
    return user, user.json("inspect", "photos")


@pytest.mark.parametrize("kind", "run compare diagnose check watch doctor inspect".split())
def test_the_json_has_every_stored_field_with_its_type(kind, stored, request):
    _, now = request.getfixturevalue(kind)
    assert (now["schema"], now["kind"]) == (1, kind)
    assert_same_fields(now, json.loads((stored / f"json/{kind}.json").read_text()), (kind,))


@pytest.mark.parametrize("kind", ["run", "compare", "diagnose", "watch"])
def test_html_writes_a_page(kind, request):
    user, _ = request.getfixturevalue(kind)
    assert "<html" in (user.folder / "page.html").read_text()


def test_flags_take_effect_and_reach_the_loader(run):
    user, result = run
    assert values(result["scenario"], IN_EFFECT) == IN_EFFECT
    assert (result["status"], result["metrics"]["samples"]) == ("ok", 120)
    assert Path(result["environment"]["feedbench_path"]).samefile(Path(feedbench.__file__).parent)
    given = values(OPTIONS, ["batch_size", "workers", "seed", "data", "samples"]) | SETTINGS
    assert sorted(calls(user), key=lambda call: (call["rank"], call["epoch"])) == [
        given | {"rank": rank, "world_size": 2, "epoch": epoch}
        for rank in (0, 1)
        for epoch in (0, 1, 2)
    ]


@pytest.mark.parametrize("name", ["run", "compare", "diagnose"])
def test_keyword_options_take_effect(name, user):
    options = OPTIONS | {"set": SETTINGS}
    if name == "compare":
        options |= {"gpus": [2], "rounds": 1, "python": [sys.executable]}
        [result] = feedbench.compare(["loaders.py:declares_all"], **options).results
        assert result.scenario.python
    else:
        result = getattr(feedbench, name)("loaders.py:declares_all", **options)
        assert result.kind == name
    assert isinstance(result, feedbench.Result)
    assert result.status == "ok"
    assert {name: getattr(result.scenario, name) for name in IN_EFFECT} == IN_EFFECT


def test_defaults_and_the_generated_data_that_the_release_cached(user):
    user.restore("generated", "../cache")
    before = {path: path.stat().st_ctime_ns for path in user.cache.rglob("*.jpg")}
    result = user.json("run", "fast", "--epochs=1", "--samples=2")
    defaults = {"workload": "classify", "gpus": 1, "device": "emulated", "feed": "per-gpu"}
    defaults |= {"batch_size": 64, "step_time": 0.195, "host_share": 0.1, "seed": 0, "timeout": 60}
    defaults |= {"id_key": "id", "cold": False, "skip_bad": False}
    assert values(result["scenario"], defaults) == defaults
    assert result["environment"]["storage"]["stored_samples"] == len(before) == 2
    assert {path: path.stat().st_ctime_ns for path in user.cache.rglob("*.jpg")} == before


def test_a_reader_takes_steps_a_shared_feed_and_skip_bad(inspect):
    user, _ = inspect
    target = "fast:batch_size=1", "--batch-size=4", "--data=photos", "--step-time=0"
    assert codes(user.json("run", *target, status=3))[0] == "bad-file"
    result = user.json("run", *target, "--skip-bad", "--steps=8", "--feed=shared", "--gpus=2")
    wanted = {"skip_bad": True, "steps": 8, "feed": "shared", "batch_size": 1, "host_share": 0}
    assert values(result["scenario"], wanted) == wanted


def test_kwargs_get_only_what_was_given_and_a_module_is_a_target(user):
    settings = "size=224,scale=0.5,flip=true,name=plain,quoted='1'"
    user.feedbench("run", f"loaders:takes_any:{settings}", "--set=size=1", "--seed=3", *QUICK)
    given = {"size": 224, "scale": 0.5, "flip": True, "name": "plain", "quoted": "1", "seed": 3}
    assert calls(user) == [given]


def test_a_reusable_loader_is_built_once_and_told_each_epoch(user):
    assert feedbench.run("loaders.py:reusable", epochs=2, step_time=0).metrics.samples == 128
    assert calls(user) == [{"called": True}, {"set_epoch": 0}, {"set_epoch": 1}]


def test_compare_sweeps_in_rounds_and_writes_tables(compare, stored):
    user, comparison = compare
    targets = [f"loaders.py:sound:batch_size={size}" for size in (2, 4)]
    assert sorted(each["scenario"]["batch_size"] for each in comparison["results"]) == [2, 2, 4, 4]
    assert {(each["baseline"], each["target"]) for each in comparison["comparisons"]} == {
        tuple(targets)
    }
    assert all(
        target in (user.folder / "table.md").read_text().replace("\\", "") for target in targets
    )
    now, then = (
        [*csv.DictReader(path.read_text().splitlines())]
        for path in (user.folder / "table.csv", stored / "compare.csv")
    )
    assert sorted(row["target"] for row in now) == targets
    assert then[0].keys() <= now[0].keys()


def test_compare_takes_several_pythons_and_gpu_counts(user, python_without):
    other = python_without().parent.parent
    words = "--python", sys.prefix, "--python", other, "--gpus=1,2", "--rounds=1"
    comparison = user.json("compare", "loaders.py:paddle_reader", *words, *QUICK)
    launches = [(each["scenario"], each["metrics"]) for each in comparison["results"]]
    assert len({(scenario["python"], scenario["gpus"]) for scenario, _ in launches}) == 4
    assert all(metrics["samples"] == 24 * scenario["gpus"] for scenario, metrics in launches)


@pytest.mark.parametrize(
    ("kind", "code"),
    [("diagnose", "duplicates"), ("watch", "worker-died"), ("doctor", "cpu-fallback")],
)
def test_the_error_comes_first_with_its_evidence(kind, code, stored, request):
    now = request.getfixturevalue(kind)[1]["findings"][0]
    then = json.loads((stored / f"json/{kind}.json").read_text())["findings"][0]
    assert (now["code"], now["severity"]) == (code, "error")
    assert_same_fields(now["evidence"], then["evidence"], (code,))


def test_diagnose_keeps_its_checks(diagnose, stored):
    _, now = diagnose
    then = json.loads((stored / "json/diagnose.json").read_text())
    outcomes = {each["name"]: each["outcome"] for each in now["checks"]}
    assert {each["name"] for each in then["checks"]} <= outcomes.keys()
    assert (now["status"], outcomes["duplicates"]) == ("ok", "found")


def test_check_finds_the_regression(check):
    _, checked = check
    outcomes = {gate["metric"]: gate["outcome"] for gate in checked["gates"]}
    assert (checked["outcome"], outcomes["peak_memory_bytes"]) == ("regression", "regression")
    assert {"step_s", "capacity_samples_per_s", "cpu_s_per_sample"} <= outcomes.keys()
    assert set(checked["sides"]) == {"HEAD^", "working tree"}


def test_an_unclear_check_fails_only_if_strict(check):
    user, _ = check
    words = "loaders.py:sound", *QUICK, "--max-time=1"
    user.git("add", "loaders.py")  # The base lacks it.
    unclear = user.json("check", *words, "--markdown=table.md")
    assert (unclear["outcome"], unclear["base"], codes(unclear)) == (
        "unclear",
        "HEAD",
        ["no-baseline"],
    )
    assert {gate["limit"] for gate in unclear["gates"]} == {0.1}
    assert (user.folder / "table.md").read_text()
    limits = "--max-slowdown=20%", "--max-memory=30%"
    strict = user.json("check", *words, *limits, "--strict", status=1)
    limit = {gate["metric"]: gate["limit"] for gate in strict["gates"]}
    assert (limit["step_s"], limit["peak_memory_bytes"]) == (0.2, 0.3)


def test_inspect_says_what_it_said(inspect, stored):
    _, now = inspect
    then = json.loads((stored / "json/inspect.json").read_text())
    facts = "path format samples classes class_names keys stored_bytes decoded_bytes".split()
    assert values(now, facts) == values(then, facts)
    assert ["page.jpg" in each for each in now["bad_files"]] == [True]


@pytest.mark.parametrize("file", ["doctor.json", "earlier/doctor.json", "run.json"])
def test_doctor_reads_a_stored_snapshot(file, stored, user, python_without):
    then = json.loads((stored / "json" / file).read_text())
    builds = [name for name, build in then["environment"]["frameworks"].items() if build["cuda"]]
    user.python = python_without()
    now = user.json("doctor", "--since", stored / "json" / file, status=int(bool(builds)))
    [changed] = [
        each["evidence"] for each in now["findings"] if each["code"] == "environment-changed"
    ]
    assert [each["name"] for each in changed["lost"]] == builds
    recovered = now["environment"]["packages"] | {
        each["name"]: each["before"]
        for key in ("replaced", "removed", "added")
        for each in changed[key]
    }
    assert {name: version for name, version in recovered.items() if version} == then["environment"][
        "packages"
    ]


@pytest.mark.parametrize("command", ["run", "compare", "diagnose"])
def test_a_failed_run_is_status_3(command, user):
    content = user.json(command, "loaders.py:raises", *QUICK[1:], status=3)
    [result] = content.get("results", [content])
    assert (result["status"], codes(result)[0]) == ("failed", "loader-error")


def test_a_failed_check_is_status_3(check):
    user, _ = check
    assert user.json("check", "loaders.py:raises", status=3)["outcome"] == "failed"


def test_in_python_a_failed_run_is_returned(user):
    result = feedbench.run("loaders.py:raises")
    code = result.findings[0].code
    assert (result.status, code, str(code), f"{code}") == ("failed", *["loader-error"] * 3)


def wait_for(path, command):
    while not path.exists():
        assert command.poll() is None, command.communicate()
        time.sleep(0.02)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_128_plus_its_number_and_the_json_so_far(number, user):
    words = "run", "loaders.py:endless", "--steps=100000", "--step-time=0", "--json=run.json"
    with user.start(sys.executable, "-m", "feedbench", *words) as command:
        try:
            wait_for(user.folder / "started", command)
        finally:
            command.send_signal(number)
        command.communicate(timeout=300)
    assert command.returncode == 128 + number
    assert "interrupted" in [each.code for each in feedbench.Result.load("run.json").findings]


def test_watchs_flags_take_effect(watch):
    _, record = watch
    assert (record["metrics"]["step_s"], record["scenario"]["memory_limit"]) == (0.25, 2 * 10**9)


def test_watch_leaves_the_output_and_flags_to_the_job_and_keeps_a_record(user):
    assert user.feedbench("watch", "echo", "--json", "x") == "--json x\n"
    [record] = user.cache.glob("watch/*.json")
    assert feedbench.Result.load(record).status == "ok"


def test_watch_dies_of_its_jobs_signal(user):
    record = user.json("watch", "--", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    assert record["status"] == "failed"


def test_watch_attaches_to_a_pid(user):
    with user.start("sh", "-c", "while [ ! -e watch.json ]; do sleep 0.05; done") as job:
        try:
            user.feedbench("watch", "--pid", job.pid, "--json=watch.json")
        finally:
            job.kill()
    assert feedbench.Result.load("watch.json").kind == "watch"
