"""Findings, reports and the Result file, on a recorded Result."""

import io
from pathlib import Path

import pytest
from msgspec.structs import replace
from rich.console import Console

from feedbench import Result, UsageError
from feedbench.analysis.speed import speed_findings
from feedbench.model.findings import Finding
from feedbench.model.result import MemorySeries, StepSeries, Storage, Window
from feedbench.report import html, summary, terminal

STORED = Path(__file__).parent / "released/stored/json/earlier/run.json"


def changed(scenario=None, series=None, **metrics):
    """Four GPUs that are fed on two cores, but for the changes."""
    result = Result.load(STORED)
    fed = {"step_s": 0.1, "stall_fraction": 0.0, "epoch_gap_s": 0.0, "cores_needed": 1.2}
    steady = {"rank_fetch_s": [0.01] * 4, "steps": StepSeries(epoch=[0] * 20 + [1]), "windows": {}}
    return replace(
        result,
        scenario=replace(result.scenario, **{"gpus": 4, "step_time": 0.1} | (scenario or {})),
        environment=replace(result.environment, usable_cpus=2.0),
        metrics=replace(result.metrics, **fed | {"break_even_step_s": 0.06} | metrics),
        series=replace(result.series, **steady | (series or {})),
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_saved_again_by_windows_opens(tmp_path, encoding):
    (tmp_path / "r.json").write_text(STORED.read_text(), encoding, newline="\r\n")
    assert Result.load(tmp_path / "r.json") == Result.load(STORED)


@pytest.mark.parametrize("text", ["", '{"schema": 2}', '{"schema": 1}', "[" * 10**5])
def test_a_bad_result_file_is_named(tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(UsageError, match=r"r\.json cannot be read"):
        Result.load(tmp_path / "r.json")


SLOW = {"step_s": 0.2, "stall_fraction": 0.5}


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        ({}, []),
        (SLOW, ["input-bound"]),
        ({"break_even_step_s": 0.125}, ["unsteady"]),
        (SLOW | {"cores_needed": 4.0}, ["input-bound", "oversubscribed"]),
        (SLOW | {"series": {"rank_fetch_s": [0.1, 0.2, 0.1, 0.1]}}, ["input-bound", "straggler"]),
        ({"series": {"rank_fetch_s": [0.01, 0.09, 0.01, 0.01]}}, []),
        (
            {"break_even_step_s": 0.2, "series": {"windows": {"capacity": Window(0, 9, True)}}},
            ["input-bound"],
        ),
        ({"epoch_gap_s": 1.5}, ["epoch-stall"]),
        ({"series": {"steps": StepSeries(epoch=[0, 0, 1])}}, ["epoch-too-short"]),
        ({"series": {"windows": {"steady": Window(0, 9, settled=False)}}}, ["unsteady"]),
    ],
)
def test_speed_findings(changes, codes):
    assert [finding.code for finding in speed_findings(changed(**changes))] == codes


def test_the_headline_gives_verdict_break_even_and_cores():
    assert summary.headline(changed()) == (
        "Fed at a 100 ms step on this host: steps take 100 ms; "
        "break-even step 60.0 ms; 4 GPUs need at least 2 cores."
    )
    assert summary.headline(changed(**SLOW)).startswith("Input-bound at a 100 ms step")


def test_users_text_stays_text():
    text = "[red]</script><img src=x>\x1b[2J"
    result = Result.load(STORED)
    result = replace(
        result,
        scenario=replace(result.scenario, target=text),
        findings=[Finding("loader-error", "error", text)],
    )
    out = Console(file=io.StringIO(), width=500)
    terminal.show(result, out)
    assert out.file.getvalue().count("[red]</script><img src=x>?[2J") == 2
    page = html.result_page(result).decode()
    assert "<img src=x>" not in page
    assert "&lt;img src=x&gt;" in page


def test_the_memory_chart_keeps_a_short_spike():
    memory = MemorySeries([at / 100 for at in range(1000)], [2**20] * 1000)
    memory.total_bytes[555] = 2**30
    assert terminal.memory_chart(memory, 10, " 12345678")[0].endswith("1.00 GiB |     8")


@pytest.mark.parametrize(
    ("cores", "cached", "advice"),
    [
        (0.5, False, "so try more workers or faster storage."),
        (0.5, True, "so try more workers."),
        (1.8, False, "so add some, or do less work a sample."),
    ],
)
def test_advice_fits_the_run(cores, cached, advice):
    result = changed(**SLOW, cores_needed=cores)
    host = replace(result.environment, storage=Storage(page_cache_served=cached))
    assert speed_findings(replace(result, environment=host))[0].message.endswith(advice)


def test_a_read_from_an_unknown_file_system():
    result = changed({"data": "photos"}, storage_read_bytes=2**20)
    result = replace(result, environment=replace(result.environment, storage=Storage()))
    assert dict(summary.conditions(result))["data"].endswith("1.0 MiB read from storage")


def test_an_endless_result_file_is_refused():
    with pytest.raises(UsageError, match="larger than 256 MiB"):
        Result.load("/dev/zero")
