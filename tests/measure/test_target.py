"""Reading a target and its settings."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedbench
from feedbench import UsageError
from feedbench.measure.resolve import resolve
from feedbench.measure.target import (
    expand_sweeps,
    parse_set,
    parse_settings,
    parse_target,
    parse_value,
)
from tools.faults.fuzzing.sandbox import Sandbox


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


def test_sweeps():
    assert expand_sweeps('m.py:f:a=1|2,b="x|y",c=u|v') == [
        f'm.py:f:a={a},b="x|y",c={c}' for a in (1, 2) for c in "uv"
    ]


HANG_S = 60


def test_a_run_of_spaces_in_a_setting_does_not_hang(tmp_path):
    with Sandbox(lambda _, text: parse_target(text), HANG_S) as sandbox:
        assert "the setting" in sandbox.fault_of(tmp_path, f"torch:a={' ' * 4000}x\ny")


def test_a_null_in_a_target_is_bad_usage():
    with pytest.raises(UsageError, match="null character"):
        parse_target("~\0/loader.py:build")


@pytest.mark.parametrize("text", ["1\nb=" + "[" * 5000, "0x" + "f" * 5000], ids=["deep", "huge"])
def test_a_value_that_is_no_plain_scalar_stays_text(text):
    assert parse_value(text) == text
    assert parse_value('"""a\nb"""') == "a\nb"


@pytest.mark.parametrize("name", ["2024_01", "1.10", "1e3", "0x1F", "+7", "true", "2024"])
def test_a_folder_named_like_a_number_keeps_its_name(name):
    assert resolve(f"module:build:data={name}", {}).data == name
    assert resolve("module:build", {"set": parse_set([f"data={name}"])}).data == name
    assert resolve(f"module:build:data='{name}'", {}).data == name
