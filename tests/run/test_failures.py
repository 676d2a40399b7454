"""Runs that fail: each says why, and keeps what it measured."""

import pytest

pytestmark = pytest.mark.slow

QUICK = ("--step-time", 0.001, "--epochs", 2)


@pytest.mark.parametrize(
    ("target", "options", "code", "words"),
    [
        ("plain.py:raises", (), "loader-error", "KeyError: '[bold]Dog' at "),
        ("plain.py:hangs", ("--timeout", 1), "hang", " in hangs"),
        ("plain.py:uneven", ("--gpus", 2), "uneven-ranks", "Rank 1 ended epoch 0 after 6 batches"),
        ("plain.py:dies", (), "worker-died", "SIGSEGV"),
        ("plain.py:loses_worker_silently", (), "worker-died", "SIGABRT"),
        ("plain.py:loses_forkserver_worker", (), "worker-died", "SIGABRT"),
        ("plain.py:loses_pool_worker", (), "worker-died", "SIGABRT"),
        ("plain.py:loses_worker_and_goes_on", (), "worker-died", "status 7"),
        ("plain.py:grows", ("--memory-limit", "150MiB"), "out-of-memory", "(150 MiB)"),
        ("with_frameworks.py:torch_worker_fails:how=killed", (), "worker-died", "SIGKILL"),
        ("with_frameworks.py:torch_worker_fails:how=raises", (), "loader-error", "ZeroDivision"),
    ],
)
def test_a_failure_has_one_cause_and_the_measurements_so_far(command, target, options, code, words):
    done = command("run", target, *QUICK, *options)
    assert (done.status, done.result["status"]) == (3, "failed")
    assert [
        finding["code"] for finding in done.result["findings"] if finding["severity"] == "error"
    ] == [code]
    assert words in done.finding(code)["message"]
    assert words in done.output
    assert done.result["metrics"]["samples"] > 0
    assert done.result["metrics"]["peak_memory_bytes"] > 0
    assert done.result["metrics"]["step_s"] is None


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("nothing", "no batch in epoch 0"),
        ("not_batches", "NoneType"),
        ("two_loaders", "return only one"),
        ("two_lists", "return only one"),
        ("all_none", "all empty or None"),
        ("empty_for_ever", "all empty or None"),
    ],
)
def test_a_function_that_gives_no_batches(command, function, words):
    assert words in command("run", f"plain.py:{function}").finding("loader-error")["message"]


def test_a_worker_that_no_step_missed_still_fails_the_run(command):
    done = command("run", "plain.py:loses_worker_unnoticed", "--steps=8", "--step-time=0.001")
    assert (done.status, done.finding("worker-died")["evidence"]["signal"]) == (3, 15)


def test_a_module_that_cannot_be_imported(command, tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_package\n")
    done = command("run", f"{tmp_path}/broken.py:build")
    assert done.status == 3
    assert "no_such_package" in done.finding("loader-error")["message"]


def test_an_error_that_comes_just_before_a_death_is_its_echo(command):
    assert (
        command("run", "plain.py:hears_of_a_death_first").finding("worker-died")["evidence"][
            "signal"
        ]
        == 6
    )


def test_children_that_a_loader_ends_itself_are_no_failure(command):
    assert command("run", "plain.py:ends_its_own_workers", *QUICK).status == 0
