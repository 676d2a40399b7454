"""A command's secrets reach no output, log or stored file."""

import json
import shlex
import sys

import pytest

import feedbench
from feedbench.history.params import without_secrets
from feedbench.model.credentials import redacted
from tests.harm.conftest import TRAINS
from tests.support.paths import ROOT
from tests.support.repositories import Repo

SECRETS = ["--token", "5ecre7-one", "--wandb-key=5ecre7-two", "--password", "5ecre7 and more"]
COMMAND = ["env", "HF_TOKEN=5ecre7-three", sys.executable, "train.py", *SECRETS]
QUICK = ["--loader=get_batch", "--step-time=0.001", "--steps=8"]


@pytest.mark.parametrize(
    "text",
    [
        "env HF_TOKEN=5ecre7 python",
        "AWS_SECRET_ACCESS_KEY=/5ecre7+x python",
        "--token 5ecre7 python",
        "--hub_token=5ecre7 python",
        "--wandb-key 5ecre7 python",
        "--apiKey='a 5ecre7' python",
        "logger.comet.api_key=5ecre7 python",
        "--key 5ecre7aaaaaaaa python",
        "PGPASSWORD=5ecre7 python",
        """sh -c 'x --token '"'"'5ecre7'"'"' python'""",
        "Namespace(token='5ecre7', name='python')",
        "['--token', '5ecre7', 'python']",
        """--storage '{"secret":"5ecre7"}' python""",
        "loader.py:build:token=5ecre7,name=python",
        "Authorization: Bearer 5ecre7.aaaa python",
        f"--login hf_5ecre7{'a' * 30} python",
    ],
)
def test_a_secret_is_hidden_and_the_rest_is_kept(text):
    shown = redacted(text)
    assert "5ecre7" not in shown and "python" in shown and redacted(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "--tokenizer gpt2 --max-tokens 512 --pad-token pad --eos_token=end",
        "--id-key sample_id --image-key jpg --key label --field image=photo",
        "--use_auth_token --lr 0.1 --use_auth_token True",
        "--token-file ~/.token --password-env PASSWORD TOKENIZERS_PARALLELISM=false",
        "GOOGLE_APPLICATION_CREDENTIALS=/keys/a.json",
        """sh -c 'python train.py --token "$HF_TOKEN"'""",
    ],
)
def test_other_words_are_left(text):
    assert redacted(text) == text and redacted(words := shlex.split(text)) == words


def test_a_stored_result_is_read_without_its_secret(tmp_path):
    content = json.loads((ROOT / "tests/released/stored/json/run.json").read_text())
    content["scenario"] |= {"target": "-- train.py --token 5ecre7-old", "command": SECRETS}
    content["findings"] = [{"code": "x", "severity": "info", "message": "It said 5ecre7-old"}]
    (tmp_path / "run.json").write_text(json.dumps(content))
    result = feedbench.Result.load(tmp_path / "run.json")
    assert "5ecre7" not in repr(result) and result.metrics.step_s == content["metrics"]["step_s"]


def test_series_that_differ_only_in_a_secret_stay_apart():
    stored = [["'a:token=5ecre7'", "'a:token=other'", "'b'"], ["1"]]
    hidden = "'a:token=REDACTED'"
    assert without_secrets(stored) == [[f"{hidden} (0)", f"{hidden} (1)", "'b'"], ["1"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ["run", "--html=o", *QUICK],
        ["compare", "--rounds=1", "--html=o", "--csv=o.csv", "--markdown=o.md", *QUICK],
        ["check", "--max-time=1", "--markdown=o", *QUICK],
        ["watch", "--html=o"],
        ["run", "loader.py:build"],  # A mistake, which the parser of the arguments reports.
    ],
    ids=lambda words: " ".join(words[:2]),
)
def test_no_command_shows_or_saves_one(project, words):
    Repo(project.root).commit("Start", {"train.py": "" if "watch" in words else TRAINS})
    done = project.finish(project.start(*words, "--verbose", "--", *COMMAND))
    saved = [done.output, str(done.result), *(each.read_text() for each in project.root.glob("o*"))]
    assert "--token REDACTED" in done.output + str(done.result)
    assert not [text for text in saved if "5ecre7" in text or "and more" in text[:2000]]


@pytest.mark.slow
def test_one_that_a_failing_script_prints_is_hidden(project):
    project.write(
        "train.py", "import os, sys\nsys.exit(f'{sys.argv[2]} {os.environ[\"API_KEY\"]}')"
    )
    done = project.run("profile", "--", *COMMAND, API_KEY="5ecre7-from-outside")
    assert "REDACTED REDACTED" in done.output and "5ecre7" not in done.output + str(done.result)


@pytest.mark.slow
def test_init_refuses_one_and_a_history_that_has_one_is_published_without_it(project):
    repo = Repo(project.root)
    repo.commit("Start", {"train.py": "import sys; assert sys.argv[2] == '5ecre7-one'" + TRAINS})
    status, output = repo.feedbench("init", *QUICK, "--", *COMMAND)
    assert (status, "5ecre7" in output, "$TOKEN" in output) == (2, False, True)
    assert not (repo.root / "asv.conf.json").exists()

    assert repo.feedbench("init", *QUICK, "--", sys.executable, "train.py")[0] == 0
    suite = repo.root / "asv_benchmarks/loader.py"
    suite.write_text(suite.read_text().replace("train.py", "train.py --token 5ecre7-one"))
    run = "run", "HEAD^!", "--bench=track_step_time", "--attribute", "rounds=1"

    def holding_it(folder):
        files = (path for path in (repo.root / ".asv" / folder).rglob("*") if path.is_file())
        return [path for path in files if b"5ecre7" in path.read_bytes()]

    status, output = repo.asv(*run)
    assert status == 0 and "5ecre7" not in output and not holding_it("results"), output
    for path in (repo.root / ".asv/results").rglob("*.*"):  # As the release stored them.
        path.write_text(path.read_text().replace("REDACTED", "5ecre7-one"))
    assert "5ecre7" not in repo.asv("show", "HEAD")[1]
    assert repo.asv("publish")[0] == 0 and not holding_it("html")
    repo.commit("Next")
    assert repo.asv(*run)[0] == repo.asv("publish")[0] == 0 and not holding_it("html")
    graph = next((repo.root / ".asv/html/graphs").rglob("machine-*/**/*track_step_time.json"))
    assert [len(values) for _, values in json.loads(graph.read_text()) if all(values)] == [1, 1]
