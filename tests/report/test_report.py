"""The terminal's report and the page, on a recorded Result."""

import dataclasses
import io

import pytest
from msgspec.structs import replace
from rich.console import Console

from feedbench import Result
from feedbench.model.files.comparison import Estimate
from feedbench.model.findings import Finding
from feedbench.model.result import MemorySeries, Storage
from feedbench.report import html, markdown, numbers, summary, terminal
from tests.support.paths import STORED_RUN
from tests.support.results import SLOW, changed


def test_the_headline_gives_verdict_break_even_and_cores():
    assert summary.headline(changed()) == (
        "Fed at a 100 ms step on this host: steps take 100 ms; "
        "break-even step 60.0 ms; 4 GPUs need at least 2 cores."
    )
    assert summary.headline(changed(**SLOW)).startswith("Input-bound at a 100 ms step")


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("It died. Run `dmesg`.", "It died."),
        ("It raised:\nTraceback", "It raised."),
        ("Give a size, e.g. 2.5 GiB. Then retry.", "Give a size, e.g. 2.5 GiB."),
        ("x" * 500, "x" * 160 + "..."),
    ],
)
def test_a_failures_headline_is_one_sentence(message, shown):
    failed = replace(changed(), status="failed", findings=[Finding("hang", "error", message)])
    assert summary.headline(failed) == f"Failed (hang): {shown}"


@pytest.mark.parametrize(
    ("figures", "shown"),
    [
        ((1.37, 1.31, 1.44), "1.37 (1.31 to 1.44)"),
        ((340.2, 340.1, 340.4), "340.2 (340.1 to 340.4)"),
        ((340.2, 340.2, 340.2), "340"),
        ((12000.4,), "12,000"),
        ((99.99,), "100"),
        ((0.0412,), "0.0412"),
        ((1e-18, 1e-18, 1e-18), "0"),
    ],
)
def test_a_figure_has_useful_digits(figures, shown):
    assert numbers.with_interval(Estimate(*figures)) == shown


def test_users_text_stays_text():
    text = "[red]</script><img src=x>\x1b[2J"
    result = Result.load(STORED_RUN)
    result = replace(
        result,
        scenario=dataclasses.replace(result.scenario, target=text),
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


def test_a_read_from_an_unknown_file_system():
    result = changed({"data": "photos"}, storage_read_bytes=2**20)
    result = replace(result, environment=replace(result.environment, storage=Storage()))
    assert dict(summary.conditions(result))["data"].endswith("1.0 MiB read from storage")


def test_control_characters_never_reach_markdown():
    assert markdown.escaped("\x1b[1;31mno such\x1b[0m key\x07\x00\x9b") == "no such key???"
