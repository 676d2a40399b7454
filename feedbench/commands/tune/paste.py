"""Write a change as the user would type it, in their framework's own words."""

import json
import shlex

from feedbench.experiment.knobs import Knobs, Settings, is_variable
from feedbench.frameworks.registry import ADAPTERS
from feedbench.model.scenario import LOADER_OPTIONS


def lines(knobs: Knobs, changes: Settings, where: str) -> list[str]:
    """Return sentences, each followed by its indented code."""
    scenario, made = knobs.scenario, []
    variables = {name: value for name, value in changes.items() if is_variable(name)}
    rest = {name: value for name, value in changes.items() if name not in variables}
    overrides = knobs.launch_of(rest)[0].overrides or {}
    own = {name: value for name, value in rest.items() if name not in overrides}
    at = f" at {where}" if where else ""
    if overrides:
        kinds = {each.loader.kind: each.loader for each in ADAPTERS.values()}
        made += kinds[knobs.loader.kind].instructions(overrides, at)
    if own and scenario.reader:
        given = {name: getattr(scenario, name) for name in ("workers", "batch_size")}
        settings = {k: v for k, v in given.items() if v is not None} | scenario.settings | own
        text = ",".join(f"{name}={_as_setting(value)}" for name, value in settings.items())
        made += ["Use the target:", f"    {shlex.quote(f'{scenario.reader}:{text}')}"]
    elif own:
        is_scripts = scenario.command and own.keys() <= {*LOADER_OPTIONS}
        sentence = "Set in the script:" if is_scripts else f"Call {scenario.function} with:"
        made += [sentence, "    " + ", ".join(f"{name}={value!r}" for name, value in own.items())]
    if variables:
        made.append("Set before Python starts:")
        for name, value in variables.items():
            made.append(f"    export {name}={shlex.quote(str(value))}")
    if overrides.get("multiprocessing_context") == "fork":
        made.append("A forked worker cannot use CUDA, and shares each file that was already open.")
    if overrides.get("persistent_workers") and knobs.workers_in(changes):
        made.append("Workers that persist do not see what the loop later changes in the dataset.")
    return made


def _as_setting(value: object) -> str:
    return value if isinstance(value, str) and value.isidentifier() else json.dumps(value)
