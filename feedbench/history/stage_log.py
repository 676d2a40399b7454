"""Record where a sample's time went at each commit, in a sidecar like the launch log."""

import json
from typing import Annotated

import msgspec
from msgspec import Meta

from feedbench.history import launch_log
from feedbench.history.needs_log import Key
from feedbench.model.credentials import redacted
from feedbench.model.result import Stage

SUFFIX = ".stages"

_MOST_STAGES = 1000
_Line = tuple[str, str, str, int, Annotated[list[Stage], Meta(max_length=_MOST_STAGES)]]


def append(key: Key, stages: list[Stage]) -> None:
    if stages:
        launch_log.append_line(SUFFIX, [*key, msgspec.to_builtins(stages[:_MOST_STAGES])])


def parse(text: str) -> dict[tuple[str, str], list[Stage]]:
    """Return the newest profile of each suite and reader. All are of one rank."""
    profiles = {}
    for line in filter(str.strip, text.splitlines()):
        _, suite, reader, _, stages = msgspec.convert(json.loads(line), _Line)
        times = [each for one in stages for each in (one.cpu_s_per_sample, one.wait_s_per_sample)]
        if all(0 <= each < 1e9 for each in times):
            profiles[suite, redacted(reader)] = stages
    return profiles
