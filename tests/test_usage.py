import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedbench
from feedbench.measure.resolve import resolve
from feedbench.measure.target import parse_settings, parse_target
from feedbench.model import units
from feedbench.model.units import parse_size


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["troch"], "Did you mean 'torch'?"),
        (["tfdata:shufle=3"], "Did you mean 'shuffle'?"),
        (["tfdata:cache=memroy"], "Did you mean 'memory'?"),
        (["torch", "--gpu", 2], "--gpus"),
        (["torch", "--gpus", 0], "--gpus must be a whole number from 1"),
        (["torch", "--feed", "share"], "Did you mean 'shared'?"),
        (["torch", "--step-time", "nan"], "--step-time must be from 0"),
        (["torch", "--steps", 5, "--epochs", 2], "give one of them"),
        (["torch", "--memory-limit", "lots"], "--memory-limit: 'lots' is not a size"),
        (["torch", "--set", "size"], "KEY=VALUE"),
        (["torch", "--data", "../loader"], "loaders?"),
        (["torch", "--data", "."], "holds no dataset"),
        (["torch", "--html", "no/such/folder/page.html"], "--html: cannot write"),
        (["torch:workers=1|2"], "is a sweep"),
        (["torch:persistent=1"], "must be true or false"),
        (["torch:order=sorted"], "no setting 'order' for classify"),
        (["dali", "--workload", "speech"], "only classify"),
        (["tfdata:cache_at=after,shuffle_at=before"], "repeat one order"),
        (["plan.py:ten"], "plain.py?"),
        (["plain.py"], "Write plain.py:function"),
        (["plain.py:tem"], "Did you mean 'ten'?"),
        (["plian:ten"], "Did you mean 'plain'?"),
        (["plain.py:ten", "--workers", 2], "ten cannot take --workers"),
        (["plain.py:raises:aftr=2"], "Did you mean 'after'?"),
        (["plain.py:holds"], "--set kind=VALUE"),
        (["plain.py:uneven:rank=1"], "feedbench passes it"),
        (["plain.py:ten", "--cold"], "needs --data"),
    ],
)
def test_bad_usage_names_the_cause(command, args, words):
    done = command("run", *args)
    assert (done.status, done.result) == (2, None)
    assert words in done.output


@pytest.mark.parametrize(
    "options", [{"gpu": 2}, {"gpus": "2"}, {"gpus": True}, {"cold": "no"}, {"set": {"a": [1]}}]
)
def test_bad_options_raise_in_python(options):
    with pytest.raises(feedbench.UsageError):
        feedbench.run("torch", **options)


def test_a_missing_framework_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name != "paddle")
    with pytest.raises(feedbench.UsageError, match=r"pip install paddlepaddle$"):
        feedbench.run("paddle")


def test_a_package_that_only_the_format_needs_is_named(tmp_path, monkeypatch):
    (tmp_path / "data.h5").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(feedbench.UsageError, match=r"pip install h5py$"):
        feedbench.run("fast", data=tmp_path)


def test_a_targets_settings_beat_the_options():
    scenario = resolve("torch:workers=3,prefetch=4", {"workers": 1, "set": {"prefetch": 9}})
    assert (scenario.workers, scenario.settings) == (3, {"prefetch": 4})


def test_values_are_toml_scalars_or_else_text():
    text = 'a=1, b=2.5,c=true,d=cat,e="7",f=s3://x/{0,1}.tar,g="x,y=1",h=2024-01-02,i=,j=1#2'
    assert list(parse_settings(text).values()) == [
        *(1, 2.5, True, "cat", "7", "s3://x/{0,1}.tar", "x,y=1", "2024-01-02", "", "1#2")
    ]


@given(st.sampled_from(["", "torch:", "m:f:"]), st.text("ab1=,:\"'[#.\\ \n\0", max_size=30))
def test_any_target_is_parsed_or_refused(start, rest):
    try:
        assert parse_target(start + rest).function.isidentifier()
    except feedbench.UsageError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("text", "count"), [("2GiB", 2**31), ("2Gi", 2**31), ("1.5 gb", 1.5e9), ("4096", 4096)]
)
def test_sizes(text, count):
    assert parse_size(text) == count


def test_plurals():
    nouns = "epoch", "batch", "launch", "process", "step"
    plurals = [units.counted(2, noun)[2:] for noun in nouns]
    assert plurals == ["epochs", "batches", "launches", "processes", "steps"]
