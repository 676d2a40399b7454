"""What a command that is killed leaves in its JSON file."""

import pytest

from feedbench import Result
from feedbench.analysis.memory_use import killed_as_a_group
from feedbench.model.errors import UsageError
from feedbench.model.progress import Progress, no_progress
from feedbench.model.result import Environment
from feedbench.model.scenario import Scenario
from feedbench.report import so_far
from feedbench.report.outputs import Outputs

POD = Environment(oom_group=True, memory_limit_bytes=1000)
BLANK = Result(
    status="failed", scenario=Scenario(target="", module="", function=""), environment=POD
)


def test_rising_memory_is_saved_at_once_with_the_likely_cause(tmp_path):
    path = tmp_path / "result.json"
    with so_far.saving(Outputs(json=path), "diagnose", no_progress) as follow:
        follow(Progress("cold", 3, 100, unmeasured=BLANK))
        follow(Progress("drain", 9, 800, unmeasured=BLANK))
    saved = Result.load(path)
    assert (saved.kind, saved.status, saved.metrics.step_s) == ("diagnose", "failed", None)
    unfinished, cause = saved.findings
    assert (unfinished.code, cause.code, cause.severity) == (
        "still-running",
        "oom-group",
        "warning",
    )
    assert unfinished.evidence.items() >= {"steps": 9, "memory_bytes": 800}.items()


@pytest.mark.parametrize("earlier", [None, b"an earlier result"])
def test_a_loader_that_is_refused_leaves_the_file_as_it_was(tmp_path, earlier):
    path = tmp_path / "result.json"
    if earlier:
        path.write_bytes(earlier)

    def refused():
        with so_far.saving(Outputs(json=path), "run", no_progress) as follow:
            follow(Progress("import", unmeasured=BLANK))
            raise UsageError(Result.load(path).findings[0].code)

    with pytest.raises(UsageError, match="still-running"):
        refused()
    assert (path.read_bytes() if path.exists() else None) == earlier


@pytest.mark.parametrize(
    ("host", "peak", "own_limit", "severities"),
    [
        (POD, 100, 850, ["info"]),
        (POD, 600, 850, ["warning"]),
        (POD, 100, 2000, ["warning"]),
        (Environment(memory_limit_bytes=1000), 900, 2000, []),
    ],
)
def test_a_kill_of_the_container_is_a_warning_when_in_reach(host, peak, own_limit, severities):
    assert [each.severity for each in killed_as_a_group(host, peak, own_limit)] == severities
