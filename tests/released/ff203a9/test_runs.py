"""Short real runs of the new commands and options. Several tests share each launch."""

import json
import re

import pytest

import feedbench

from ..test_released_commands import OPTION
from ..test_released_runs import codes, json_type, values

pytestmark = pytest.mark.slow

# A flag that takes a value ends in `=`. Those of 6e4cac7 are listed only for the new commands.
DATA = "--field= --data-root= --verbose"
ADDED = f"{DATA} --storage= --gpu-model= --loader="
NEW = f"""{ADDED} --workload= --data= --gpus= --device= --model= --step= --feed= --batch-size=
--workers= --step-time= --host-share= --steps= --epochs= --samples= --seed= --set= --cold --skip-bad
--id-key= --memory-limit= --timeout= --json= --html="""
FLAGS = {
    "profile": f"{NEW} --trace=",
    "tune": f"{NEW} --vary= --allow-reorder --budget= --host=",
    "run": f"{ADDED} --host=",
    "compare": ADDED,
    "diagnose": ADDED,
    "check": f"{ADDED} --find",
    "init": f"{ADDED} --pages",
    "inspect": DATA,
    "watch": "--verbose",
    "doctor": "--verbose",
    "dashboard": "--verbose",
}
HOST = "--gpus=8", "--host=cores=96,memory=1TiB,shm=1GiB,read=2GB/s"
# Their keys come from the host, or from what was found.
FREE_KEYS = "packages variables frameworks evidence windows ranges settings changes".split()


def assert_has_fields(now, stored, where):
    """Any figure may be null on a busy host, so other tests name those that must be there."""
    if now is None or stored is None:
        return
    assert json_type(now) is json_type(stored), where
    if isinstance(stored, dict) and where[-1] not in FREE_KEYS:
        assert stored.keys() <= now.keys(), where
        for key, value in stored.items():
            assert_has_fields(now[key], value, (*where, key))
    elif isinstance(stored, list):
        for one, other in zip(now, stored, strict=False):
            assert_has_fields(one, other, where)


# Each of these is the command that wrote the stored file of its name.


def run_profile(user):
    files = "--html=page.html", "--trace=trace.json"
    return user.json("profile", *files, "--", "python", "train.py")


def run_tune(user):
    words = "waiting.py:build", "--vary=delay=0.004|0", "--step-time=0.001", "--epochs=3"
    return user.json("tune", *words, *HOST, "--memory-limit=2GiB", "--html=page.html")


def run_script(user):
    words = "--loader=get_batch", "--steps=8", "--step-time=0.001"
    return user.json("run", *words, "--", "python", "plain.py", "3")


def run_forecast(user):
    return user.json(
        "run", "waiting.py:build:delay=0.001", "--step-time=0.001", "--epochs=3", *HOST
    )


def run_storage(user):
    words = "--data=photos", "--storage=nfs,latency=500us", "--gpu-model=h100", "--batch-size=2"
    return user.json("run", "fast:in_flight=2", *words, "--epochs=1")


def run_find(user):
    """The second of three commits takes several times the memory. No time could pass its limit."""
    user.restore_commits()
    user.git("commit", "--allow-empty", "--message=Change nothing")
    words = "--base=HEAD~2", "--find", "--epochs=1", "--step-time=0", "--max-slowdown=1000%"
    return user.json("check", "loader.py:build", *words, status=1)


RUNS = {
    "profile": run_profile,
    "tune": run_tune,
    "script": run_script,
    "forecast": run_forecast,
    "storage": run_storage,
    "find": run_find,
}


@pytest.fixture(scope="module")
def launched(new_user):
    """Gives the user and the JSON of one of RUNS, which is made once."""
    made = {}

    def launch(name):
        if name not in made:
            user = new_user()
            made[name] = user, RUNS[name](user)
        return made[name]

    return launch


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_new_flags(command, user):
    listed = {
        name + "=" * bool(value)
        for names, value in OPTION.findall(user.feedbench(command, "--help"))
        for name in re.split(", | / ", names)
    }
    assert set(FLAGS[command].split()) <= listed


@pytest.mark.parametrize("name", RUNS)
def test_the_json_has_every_stored_field_with_its_type(name, launched, written):
    _, now = launched(name)
    then = json.loads((written / f"json/{name}.json").read_text())
    assert (now["schema"], now["kind"]) == (1, then["kind"])
    assert_has_fields(now, then, (name,))


@pytest.mark.parametrize("name", ["profile", "tune"])
def test_html_writes_a_page(name, launched):
    user, _ = launched(name)
    assert "<html" in (user.folder / "page.html").read_text()


def test_profile_finds_a_scripts_loader(launched):
    _, result = launched("profile")
    wanted = {"command": ["python", "train.py"], "device": "own"}
    assert (result["status"], values(result["scenario"], wanted)) == ("ok", wanted)
    wanted = {"kind": "torch.DataLoader", "where": "train.py:25", "batch_size": 4}
    assert values(result["loader"], wanted) == wanted
    assert None not in values(result["metrics"], ["cached_step_s", "loader_cost_s"]).values()


def test_profile_lists_the_stages_in_a_samples_order(launched):
    _, result = launched("profile")
    wanted = [("Slow", "train.py:8", "worker"), ("hand-over", None, "main")]
    stages = [(each["name"], each["where"], each["process"]) for each in result["stages"]]
    assert [each for each in stages if each in wanted] == wanted
    assert sum(each["share"] for each in result["stages"]) == pytest.approx(1)
    evidence = {each["code"]: each["evidence"] for each in result["findings"]}
    assert "most_gain" in evidence["slowest-stage"]
    assert "limited_by" in evidence["input-bound"]


def test_profile_writes_a_trace_for_perfetto(launched):
    user, _ = launched("profile")
    events = json.loads((user.folder / "trace.json").read_text())["traceEvents"]
    spans = [each for each in events if each["ph"] == "X"]
    assert all({"name", "pid", "tid", "ts", "dur"} <= each.keys() for each in spans)
    assert len({each["pid"] for each in spans}) > 1  # The training loop and its worker.


def test_tune_tries_what_it_is_told_to_vary(launched):
    _, tuning = launched("tune")
    assert tuning["status"] == "ok"
    assert tuning["baseline"]["changes"] == {}
    assert tuning["best"]["settings"] == tuning["best"]["changes"] == {"delay": 0}
    assert "delay=0" in "\n".join(tuning["paste"])
    assert len(tuning["trials"]) == len(tuning["results"])
    assert {each["confirms"] for each in tuning["trials"]} == {False, True}


@pytest.mark.parametrize("name", ["tune", "forecast"])
def test_host_measures_one_gpu_and_forecasts_the_others(name, launched):
    _, content = launched(name)
    assert {each["scenario"]["gpus"] for each in content.get("results", [content])} == {1}
    forecast = content["forecast"]
    assert (forecast["gpus"], forecast["gpu_step_s"]) == (8, 0.001)
    host = {"cores": 96, "memory_bytes": 2**40, "shm_bytes": 2**30, "read_bytes_per_s": 2 * 10**9}
    assert values(forecast["host"], host) == host
    for figure in ("step_s", "cores_needed", "memory_needed_bytes"):
        low, high = forecast["ranges"][figure]
        assert low <= forecast[figure] <= high


def test_loader_names_a_scripts_batch_function(launched):
    _, result = launched("script")
    wanted = {"target": "script -- python plain.py 3", "command": ["python", "plain.py", "3"]}
    wanted |= {"loader": "get_batch", "batch_size": 3, "device": "emulated"}
    assert (result["status"], values(result["scenario"], wanted)) == ("ok", wanted)
    assert (result["loader"]["kind"], result["loader"]["where"]) == ("function", "plain.py:7")


def test_storage_counts_a_request_for_each_file(launched):
    user, result = launched("storage")
    scenario, metrics = result["scenario"], result["metrics"]
    assert (scenario["storage"], scenario["settings"]["in_flight"]) == ("nfs,latency=500us", 2)
    sizes = [path.stat().st_size for path in user.folder.glob("photos/*/*/*.jpg")]
    assert metrics["requests_per_sample"] == 1
    assert metrics["request_bytes_per_sample"] == pytest.approx(sum(sizes) / 8)
    assert None not in values(metrics, ["request_s", "request_wait_s_per_sample"]).values()
    assert result["hosts"][0]["requests"]["count"] == 8


def test_a_gpu_models_step_is_scaled_to_the_batch(launched):
    _, result = launched("storage")
    assert result["scenario"]["gpu_model"] == "h100"
    assert result["scenario"]["step_time"] == pytest.approx(0.224 * 2 / 400)


def test_find_names_the_first_bad_commit(launched):
    user, checked = launched("find")
    culprit = user.git("rev-parse", "HEAD^").strip()
    assert (checked["outcome"], checked["first_bad_commit"]) == ("regression", culprit)
    search = checked["search"]
    assert (search["metric"], search["suspects"]) == ("peak_memory_bytes", [culprit])
    assert culprit in [each["commit"] for each in search["tried"]]


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("tune loaders.py:raises", "loader-error"),
        ("profile -- python -c pass", "no-loader"),
        ("diagnose -- python -c exit(1)", "script-error"),
    ],
)
def test_a_failure_is_status_3(words, code, user):
    content = user.json(*words.split(), status=3)
    assert (content["status"], codes(content)[0]) == ("failed", code)


@pytest.mark.parametrize("words", ["profile", "tune waiting.py:build --host memory=1TiB"])
def test_bad_usage_is_status_2(words, user):
    with user.start(user.python, "-m", "feedbench", *words.split()) as command:
        errors = command.communicate(timeout=300)[1]
    assert command.returncode == 2, errors
    assert errors and "Traceback" not in errors


def test_profile_in_python_takes_a_list_of_words(user):
    command = [user.python, "-c", "exit(1)"]
    result = feedbench.profile(command)
    assert isinstance(result, feedbench.Result)
    assert (result.kind, list(result.scenario.command)) == ("profile", command)
    assert (result.status, result.findings[0].code) == ("failed", "script-error")


def test_tune_in_python_has_the_answer_in_best_settings(user):
    """`feedbench.tune("loader.py:build", step_time=0.12).best.settings`, with nothing to set."""
    tuning = feedbench.tune("loaders.py:sound", step_time=0.001, epochs=3)
    assert isinstance(tuning, feedbench.Tuning)
    assert (tuning.best.settings, tuning.best) == ({}, tuning.baseline)
    assert "not-tunable" in [each.code for each in tuning.findings]
