"""When another commit's command refuses to run, it lacks the loader, or the usage is wrong."""

import shutil

import pytest

from feedbench import UsageError
from feedbench.measure import other_commit
from feedbench.measure.other_commit import CommitLacksLoader
from tests.support.paths import LOADERS, ROOT

WORDS = "Words that no release has used."
TEN = f"{LOADERS}/plain.py:ten"


def checkout(folder, status):
    (folder / "feedbench").mkdir()
    (folder / "feedbench/__init__.py").touch()
    (folder / "feedbench/__main__.py").write_text(f"print({WORDS!r})\nraise SystemExit({status})")
    return folder


@pytest.mark.slow
def test_a_flag_that_a_commit_does_not_know_is_lacking_in_it():
    with pytest.raises(CommitLacksLoader, match="a-later-option"):
        other_commit.measure(ROOT, TEN, {"a_later_option": 1})


@pytest.mark.slow
def test_data_that_is_missing_is_bad_usage():
    with pytest.raises(UsageError, match=r"(?s)ended with 2.*no/such/folder"):
        other_commit.measure(ROOT, "fast", {"data": "no/such/folder"})


@pytest.mark.slow
def test_a_command_that_crashes_is_not_taken_to_lack_the_loader(tmp_path):
    with pytest.raises(UsageError, match=f"ended with 1: {WORDS}"):
        other_commit.measure(checkout(tmp_path, status=1), TEN, {})


def test_a_commit_with_no_command_lacks_the_loader(tmp_path):
    with pytest.raises(CommitLacksLoader, match="has no feedbench command"):
        other_commit.measure(tmp_path, TEN, {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "raised"), [("Unsupported", CommitLacksLoader), ("UsageError", UsageError)]
)
def test_a_commit_that_leaves_its_errors_type_is_believed(tmp_path, error, raised):
    """Today's code runs this target, so only the commit can know that its own reading is broken."""
    shutil.copytree(
        ROOT / "feedbench", tmp_path / "feedbench", ignore=shutil.ignore_patterns("*.pyc")
    )
    broken = f"from feedbench.model import errors\ndef main(_): raise errors.{error}({WORDS!r})"
    (tmp_path / "feedbench/commands/run/command.py").write_text(broken)
    with pytest.raises(raised, match=WORDS):
        other_commit.measure(tmp_path, TEN, {"step_time": 0})
