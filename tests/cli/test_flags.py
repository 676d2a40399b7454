"""The flags that are built from Scenario's fields."""

import pytest
import typer.main

from feedbench.cli.app import app
from feedbench.model.scenario import OPTIONS


@pytest.mark.parametrize("name", OPTIONS)
def test_every_option_of_scenario_is_a_flag_of_run(name):
    parameters = {each.name: each for each in typer.main.get_command(app).commands["run"].params}
    assert parameters[name].opts == ["--" + name.replace("_", "-")]
    assert parameters[name].help == OPTIONS[name].help
