"""The words of watch's report in a terminal."""

from feedbench.commands.watch import view
from tests.report.pages import killed


def test_the_main_process_is_not_called_a_worker_and_the_advice_comes_once():
    result, record = killed()
    text = view.text(result, record, None)
    assert result.findings[0].code == "worker-died"
    assert "worker" not in text
    assert text.count("would show such a kill") == 1


def test_a_worker_that_ended_the_job_is_called_one():
    assert view.headline(*killed(worker=True)) == (
        "Failed (worker-died): A worker named python (pid 41) was killed by SIGKILL (signal 9)."
    )
