"""A name in /dev/shm with one of the run's pids may be another container's."""

import mmap
import os
from pathlib import Path

import pytest

from feedbench.system.ram import segments

PID = 10**7  # Above any real one.
EVER = {PID}


@pytest.fixture
def shm(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "SHM", str(tmp_path))
    monkeypatch.setattr(segments, "_CLOSING_S", 0)
    monkeypatch.setattr(segments._names, "__defaults__", (str(tmp_path),))
    return tmp_path


def make(shm, number):
    (path := shm / f"paddle_{PID}_{number}").write_bytes(b"batch")
    return path


def start():
    return segments.Segments(Path(os.devnull))


def counted_and_left(run, shm):
    counted = len(run.held([], EVER))
    run.remove(EVER)
    return counted, sorted(shm.iterdir())


def test_a_name_from_the_life_of_our_process_is_ours_beside_an_old_leftover(shm):
    leftover, run = make(shm, 0), start()
    run.note_members(EVER, set(), EVER)
    make(shm, 1)
    run.note_members(set(), EVER, EVER)
    assert counted_and_left(run, shm) == (1, [leftover])


def test_a_name_from_before_our_process_shows_a_namesake(shm):
    run, theirs = start(), make(shm, 0)
    run.held([], set())
    run.note_members(EVER, set(), EVER)
    later = make(shm, 1)
    assert counted_and_left(run, shm) == (0, [theirs, later])


def test_a_name_from_after_our_process_shows_a_namesake(shm):
    run, unproven = start(), make(shm, 0)
    run.note_members(set(), EVER, EVER)
    theirs = make(shm, 1)
    assert counted_and_left(run, shm) == (0, [unproven, theirs])


def test_an_older_name_that_is_consumed_shows_a_namesake(shm):
    in_flight, run = make(shm, 0), start()
    in_flight.unlink()
    theirs = make(shm, 1)
    assert counted_and_left(run, shm) == (0, [theirs])


def test_another_users_name_is_not_ours(shm, monkeypatch):
    run, theirs = start(), make(shm, 0)
    monkeypatch.setattr(os, "geteuid", lambda: theirs.stat().st_uid + 1)
    assert counted_and_left(run, shm) == (0, [theirs])


def test_a_name_that_is_still_mapped_after_the_run_keeps_its_fellows_too(shm):
    run, mapped, in_flight = start(), make(shm, 0), make(shm, 1)
    with mapped.open("r+b") as file, mmap.mmap(file.fileno(), 0):
        file.close()
        run.remove(EVER)
    assert sorted(shm.iterdir()) == [mapped, in_flight]
