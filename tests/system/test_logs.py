"""`tolerate` goes on after the errors that it is given, and logs them."""

import logging
from pathlib import Path

import pytest

from feedbench.system.logs import tolerate


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.DEBUG, "feedbench")
    return caplog


def test_an_error_is_logged_at_the_place_that_tolerates_it(logged):
    with tolerate(KeyError, OSError):
        raise FileNotFoundError("no such pid")
    [record] = logged.records
    assert "FileNotFoundError: no such pid" in record.message
    assert record.filename == Path(__file__).name


def test_another_error_goes_through_and_is_not_logged(logged):
    with pytest.raises(KeyError), tolerate(OSError):
        raise KeyError
    with tolerate(OSError):
        pass
    assert logged.messages == []


def test_an_error_that_repeats_is_logged_ever_less_often(logged):
    for count in range(1, 21):
        with tolerate(OSError):
            raise OSError(f"number {count}")
    assert logged.messages == [
        f"went on after OSError: number {count} ({count} so far)" for count in (1, 2, 4, 8, 16)
    ]


def test_nothing_is_logged_unless_asked_for(caplog):
    with tolerate(OSError):
        raise OSError
    assert caplog.messages == []
