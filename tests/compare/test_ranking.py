"""The ranking and its reports, from constructed launches."""

import csv
import io

import pytest
from msgspec.structs import replace

import feedbench
from feedbench.compare import view
from feedbench.compare.ranking import assemble
from feedbench.model.findings import Finding
from tests.support.paths import STORED_RUN

RESULT = feedbench.Result.load(STORED_RUN)


def launches(*capacities, mib=100, findings=()):
    memory = {"added_memory_bytes": mib * 2**20}
    metrics = [
        replace(RESULT.metrics, capacity_samples_per_s=each, **memory) for each in capacities
    ]
    return [replace(RESULT, metrics=each, findings=list(findings)) for each in metrics]


def test_the_ranking_says_who_cannot_be_told_apart():
    comparison = assemble(
        {
            ("slow", 1): launches(500, 510, 490, mib=50),
            ("a", 1): launches(1000, 1100, 950),
            ("b", 1): launches(1050, 1000, 1100, mib=300),
        }
    )
    places = [(row.target, row.speed_rank, row.memory_rank) for row in comparison.ranking]
    assert places == [("b", 1, 3), ("a", 1, 2), ("slow", 3, 1)]
    assert view.headline(comparison) == (
        "Fastest on 1 emulated GPU: b, which cannot be told from a. Least memory: slow."
    )
    of_a = {each.metric: each for each in comparison.comparisons if each.target == "a"}
    assert of_a["capacity_samples_per_s"].verdict == "better"
    assert (of_a["added_memory_bytes"].ratio, of_a["added_memory_bytes"].verdict) == (
        pytest.approx(2),
        "worse",
    )
    assert of_a["step_s"].verdict == "same"


def test_noise_does_not_earn_a_better_rank():
    paces = {"a": (100, 101, 99), "b": (80, 81, 79), "noisy": (30, 70, 140)}
    comparison = assemble({(name, 1): launches(*each) for name, each in paces.items()})
    assert [row.speed_rank for row in comparison.ranking] == [1, 2, 2]


def test_users_text_stays_text_and_other_pixels_are_marked_everywhere():
    name = "=1+2|<img src=x>*"
    marked = launches(5, 6, findings=[Finding("pixels-differ", "info", "")])
    comparison = assemble({("a", 1): launches(1, 2), (name, 1): marked})
    [row, _] = csv.DictReader(io.StringIO(view.csv_file(comparison).decode()))
    assert (row["target"], row["notes"]) == (f"'{name}", "other pixels")
    markdown, page = (
        view.markdown(comparison).decode(),
        view.page(comparison).decode(),
    )
    assert r"| =1+2\|\<img src=x\>\* |" in markdown
    assert "<img src=x>" not in page
    assert "other pixels" in markdown and "<td>other pixels</td>" in page
