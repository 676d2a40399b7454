"""Which launch the terminal's report gives for each figure."""

import io

from msgspec.structs import replace
from rich.console import Console

from feedbench.commands.diagnose import view
from tests.report.pages import leaking


def shown(result):
    out = Console(file=io.StringIO(), width=200)
    view.show(result, out)
    return out.file.getvalue()


def test_the_peak_and_the_chart_name_their_launches():
    text = shown(leaking())
    assert "in the first launch; 145 MiB in the speed launch" in text
    assert "memory over 2.00 s of the speed launch" in text


def test_a_failed_or_interrupted_diagnosis_claims_no_speed_launch():
    assert "speed launch" not in shown(replace(leaking(), status="failed"))
    assert "launch" not in shown(replace(leaking(), status="failed", checks=[]))
