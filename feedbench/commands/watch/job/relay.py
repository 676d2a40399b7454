"""A script that passes on one of a job's output streams, and reports the steps printed in it.

It runs in its own process, the relay, so that the job can still write after watch has been killed.
It imports only the standard library, and never waits for watch.
"""

import contextlib
import errno
import math
import os
import re
import select
import signal
import struct
import sys
import time

# When the line came, the step's time or NaN, and how many reports were lost before this one.
REPORT = struct.Struct("=ddq")
TOO_SLOW = -1
MAX_LINE = 4096

_MATCH_CPU_S = 0.25
_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NUMBER = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_WORD = re.compile(r"[^\W\d]+(/s(?:ec)?\b)?")
_STEP_RATE = re.compile(r"(?:it|iter|steps?|batch(?:es)?)/s(?:ec)?")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "min": 60.0}
_SECONDS |= dict.fromkeys(("ms", "msec", "milliseconds"), 1e-3)


def step_seconds(match: re.Match[str]) -> float:
    """Return the group's number as seconds, by the unit after it, or NaN if it is not a time."""
    number = _NUMBER.match(match[1] or "") if match.re.groups else None
    if not number:
        return math.nan
    value, rest = float(number[1]), match.string[match.start(1) + number.end() :].lstrip()
    word = _WORD.match(rest)
    if word and word[1]:  # A rate of samples gives no time without the batch size.
        value = 1 / value if value and _STEP_RATE.fullmatch(word[0]) else math.nan
    elif word:
        value *= _SECONDS.get(word[0], 1.0)
    elif re.match(r"[:,]\d", rest):  # A clock time, or a number with a comma.
        return math.nan
    return value if value < 1e9 else math.nan


class _Matcher:
    def __init__(self, pattern: str, reports: int) -> None:
        self._pattern = re.compile(pattern)
        self._reports = reports
        self._partial = b""
        self._lost = 0
        self._wanted = True

    def read(self, chunk: bytes, at: float) -> None:
        if not self._wanted:
            return
        *lines, partial = (self._partial + chunk).replace(b"\r", b"\n").split(b"\n")
        self._partial = partial[:MAX_LINE]
        try:
            # A pattern that backtracks without end would otherwise stop the job's output.
            signal.setitimer(signal.ITIMER_VIRTUAL, _MATCH_CPU_S)
            texts = (_STYLE.sub("", line[:MAX_LINE].decode(errors="replace")) for line in lines)
            times = [step_seconds(match) for text in texts if (match := self._pattern.search(text))]
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except TimeoutError:
            self._wanted = False
            self._send(at, math.nan, TOO_SLOW)
            return
        for seconds in times:
            self._lost = 0 if self._send(at, seconds, self._lost) else self._lost + 1

    def _send(self, at: float, seconds: float, lost: int) -> bool:
        try:
            os.write(self._reports, REPORT.pack(at, seconds, lost))
        except OSError as error:
            self._wanted &= isinstance(error, BlockingIOError)
            return False
        return True


def _out_of_time(*_: object) -> None:
    raise TimeoutError


def _pass_on(chunk: bytes) -> bool:
    """Write to stdout. Return False if nobody reads it; after any other fault the job goes on."""
    while chunk:
        try:
            chunk = chunk[os.write(1, chunk) :]
        except BlockingIOError:
            select.select([], [1], [])
        except OSError as error:
            return error.errno not in (errno.EPIPE, errno.ECONNRESET, errno.EIO)
    return True


def _main(source: int, reports: int, pattern: str) -> None:
    signal.signal(signal.SIGVTALRM, _out_of_time)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGVTALRM])
    os.set_blocking(reports, False)
    matcher = _Matcher(pattern, reports)
    os.write(reports, b".")
    with contextlib.suppress(OSError):  # A terminal's end of file is an error.
        while chunk := os.read(source, 65536):
            at = time.monotonic()
            if not _pass_on(chunk):
                return  # The job's next write now fails, as it would have.
            matcher.read(chunk, at)
    matcher.read(b"\n", time.monotonic())


if __name__ == "__main__":
    _main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
