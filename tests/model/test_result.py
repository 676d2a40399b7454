"""Opening a Result's file."""

import pytest

from feedbench import Result, UsageError
from tests.support.paths import STORED_RUN


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_saved_again_by_windows_opens(tmp_path, encoding):
    (tmp_path / "r.json").write_text(STORED_RUN.read_text(), encoding, newline="\r\n")
    assert Result.load(tmp_path / "r.json") == Result.load(STORED_RUN)


@pytest.mark.parametrize("text", ["", '{"schema": 2}', '{"schema": 1}', "[" * 10**5])
def test_a_bad_result_file_is_named(tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(UsageError, match=r"r\.json cannot be read"):
        Result.load(tmp_path / "r.json")


def test_an_endless_result_file_is_refused():
    with pytest.raises(UsageError, match="larger than 256 MiB"):
        Result.load("/dev/zero")
