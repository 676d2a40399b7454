"""Time a script's own steps: as they are, and then on batches that were read ahead.

Time in `next()` alone would mislead, since a GPU may still be computing meanwhile. With the batches
at hand and the workers idle, a step takes what it would if data were always ready.
"""

import faulthandler
import math
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from feedbench.measure.protocol import Assignment, Finished, Imported, Trained, encode
from feedbench.measure.rank import declared, frameworks
from feedbench.measure.rank.tokens import Count, TokenCounter
from feedbench.measure.script import choice, handover
from feedbench.measure.script.finders import Found
from feedbench.measure.script.unseen import UnseenTraining
from feedbench.measure.stages import hooks, timer
from feedbench.measure.stages.batches import Batches
from feedbench.model.declared import Declared
from feedbench.model.nests import arrays
from feedbench.system import procfs
from feedbench.system.logs import tolerate

_WARM_UP_STEPS = 3
_ENOUGH = ((20, 4.0), (6, 10.0))  # Steps and seconds: either pair ends the steady steps.
_LONGEST_STEADY_S = 20.0  # With what lies between epochs. After it, the steps alone count.
_AHEAD = 4, 64  # The fewest batches to read ahead, if they fit, and the most.
_CACHED_S = 2.5
_LEAST_CACHED_STEPS = 3
_READING_S = 8.0
_MOST_BYTES = 2**30
_MOST_TENSORS = 400  # Each one from a torch worker holds a descriptor.
_MOST_SETTLING_S = 3.0
_NOTICE_STEPS = 2  # For the job's other ranks to hear when to read ahead.
_MOST_UNTIMED_PASSES = 8
_WATCHED = "_feedbench_training"


class Training:
    """Stands between the training loop and its loader. Of several ranks, only the first reports."""

    is_busy = False

    def __init__(self, assignment: Assignment, unseen: UnseenTraining) -> None:
        self._assignment = assignment
        self._unseen = unseen
        self._cycled_at: choice.Site | None = None
        self._taken_in_pass = self._untimed_passes = 0
        self._first_at = 0.0
        self._cached: list[Trained] = []  # Of the batches now at hand.
        self._plan_file = Path(assignment.scratch, "read-ahead")
        self._supervisor: Connection | None = None
        self._declared = Declared()
        self._batches = Batches(assignment.scenario.id_key, self._expected_size)
        self._tokens = TokenCounter()
        self._epoch, self._taken = -1, 0
        self._returned_at: float | None = None  # Unknown before an epoch's first batch.
        self._opening_s = self._compute_s = 0.0
        self._steady_steps, self._steady_s, self._steady_compute_s = 0, 0.0, 0.0
        self._plan: tuple[int, int] | None = None  # At which step to read ahead, and how far.
        self._ahead: deque[tuple[Any, int]] = deque()
        self._ended: BaseException | None = None
        self._untimed = self._cached_steps = self._samples = 0
        self._is_serving = False
        self._tensors = self._bytes = 0

    def expect(self, found: Found) -> None:
        if (
            self._epoch >= 0
            or self._supervisor
            or os.environ.get("LOCAL_RANK", "0") not in ("0", "-1")
        ):
            return
        self._supervisor = handover.claim(self._assignment)
        if self._supervisor:
            faulthandler.register(signal.SIGUSR2)
            self._send(found.describe())
            self._send(
                Imported({}, frameworks.builds(), procfs.resident_anonymous(os.getpid()), 0.0)
            )
            hooks.start(self._assignment.scratch)

    def iterate(self, found: Found) -> Any:
        is_data_loader = found.kind.endswith("DataLoader")
        with tolerate(Exception):
            self.expect(found)
            self._declared = declared.of_data_loader(found.loader) if is_data_loader else Declared()
            if self._supervisor:
                declared.write(self._declared, self._assignment.scratch)
        began = time.monotonic()
        with (
            hooks.timing_workers(found.loader)
            if is_data_loader and self._supervisor
            else nullcontext()
        ):
            iterator = found.start()
        self._epoch, self._returned_at, self._opening_s = (
            self._epoch + 1,
            None,
            time.monotonic() - began,
        )
        if self._is_serving:
            self._fit_into_a_pass()
        self._ended, self._is_serving, self._taken_in_pass = None, False, 0
        self._cycled_at = choice.user_site() if choice.is_in_cycle() else None
        self._batches.begin(found.loader, iterator)
        return self._watch(iterator)

    def call(self, found: Found) -> Any:
        if self._epoch < 0:
            self.expect(found)
            self._epoch = 0
        return self._take(found.start)

    def _fit_into_a_pass(self) -> None:
        """The script left a pass early, as at a `break`, so read no further ahead than it goes."""
        assert self._plan
        self._ahead.clear()
        self._cached.clear()  # The device was not waited for, so they may be too short.
        self._plan = self._plan[0], max(1, min(self._plan[1], self._taken_in_pass - 1))
        self._untimed_passes += 1
        if self._untimed_passes == _MOST_UNTIMED_PASSES and not self._cached_steps:
            handover.ask_to_stop(self._assignment, "one-batch", str(choice.user_site()))

    def _watch(self, iterator: Any) -> Iterator[Any]:
        """Return the same iterator where possible, since trainers look at its type and methods."""
        kind = type(iterator)
        if not hasattr(iterator, "__dict__"):
            return self._as_generator(iterator)
        if not hasattr(take := kind.__next__, _WATCHED):

            def take_or_watch(each: Any) -> Any:
                return self._take(lambda: take(each)) if _WATCHED in vars(each) else take(each)

            setattr(take_or_watch, _WATCHED, True)
            kind.__next__ = take_or_watch
        vars(iterator)[_WATCHED] = True
        return iterator

    def _as_generator(self, iterator: Iterator[Any]) -> Iterator[Any]:
        while True:
            try:
                yield self._take(iterator.__next__)
            except StopIteration:
                return

    def _expected_size(self) -> tuple[int | None, bool]:
        return self._declared.batch_size, self._declared.batch_size is not None

    def _take(self, fetch: Callable[[], Any]) -> Any:
        self._unseen.pause()
        try:
            return self._next_batch(fetch)
        except StopIteration:
            self._unseen.resume()
            if self._cycled_at:
                handover.ask_to_stop(self._assignment, "cycle", str(self._cycled_at))
            raise

    def _next_batch(self, fetch: Callable[[], Any]) -> Any:
        if task := timer.running():
            task.is_kept = False  # It is our own callback, by which Keras takes a batch.
        if self._is_serving:
            self._end_cached_step()
        if not self._ahead and not self._ended and self._is_time_to_read_ahead():
            self._read_ahead(fetch)
        self._taken += 1
        self._taken_in_pass += 1
        self._first_at = self._first_at or time.monotonic()
        if self._ahead:
            batch, self._samples = self._ahead.popleft()
            self._is_serving, self._returned_at = True, time.monotonic()
            return batch
        if ended := self._ended:
            self._ended = None
            raise ended
        return self._steady_step(fetch)

    def _steady_step(self, fetch: Callable[[], Any]) -> Any:
        asked = time.monotonic()
        if self._returned_at is not None:  # Between epochs a script validates and saves.
            self._compute_s = asked - self._returned_at
        batch = self._batches.take(fetch)
        wait_s, self._opening_s = time.monotonic() - asked + self._opening_s, 0.0
        phase = (
            "first" if self._taken == 1 else "cold" if self._taken <= _WARM_UP_STEPS else "steady"
        )
        self._report(
            phase, self._compute_s, wait_s, self._batches.samples, self._tokens.count([batch])
        )
        if self._supervisor:
            with tolerate(Exception):
                self._note_batch(batch, phase, wait_s)
        self._returned_at = time.monotonic()
        return batch

    def _note_batch(self, batch: Any, phase: str, wait_s: float) -> None:
        if phase == "steady":
            self._steady_steps += 1
            self._steady_s += self._compute_s + wait_s
            self._steady_compute_s += self._compute_s
            if _uses_cuda():
                hooks.time_copies(batch)
        else:
            found = arrays(batch).values()
            self._tensors = max(self._tensors, len(found))
            self._bytes = max(self._bytes, sum(map(_size_of, found)))

    def _is_time_to_read_ahead(self) -> bool:
        if not self._plan and not self._supervisor:
            with tolerate(OSError, ValueError):
                at, count = map(int, self._plan_file.read_text().split())
                self._plan = at, count
        elif not self._plan:
            steps, seconds = self._steady_steps, self._steady_s
            is_late = time.monotonic() > self._first_at + _LONGEST_STEADY_S
            if any(
                steps >= least and (is_late or seconds >= least_s) for least, least_s in _ENOUGH
            ):
                self._plan = self._taken + _NOTICE_STEPS, self._how_far(seconds / steps)
                with tolerate(OSError):
                    self._plan_file.write_text("{} {}".format(*self._plan))
        return self._plan is not None and self._taken >= self._plan[0]

    def _how_far(self, step_s: float) -> int:
        compute_s = self._steady_compute_s / self._steady_steps
        for_time = min(max(_CACHED_S / max(compute_s, 1e-6), 12), _READING_S / step_s)
        room = _MOST_BYTES
        with tolerate(OSError, ValueError):
            room = min(room, int(Path(self._assignment.scratch, handover.ROOM).read_text()))
        that_fit = min(room / max(1, self._bytes), _MOST_TENSORS / max(1, self._tensors))
        return max(1, int(min(max(_AHEAD[0], for_time), _AHEAD[1], that_fit)))

    def _read_ahead(self, fetch: Callable[[], Any]) -> None:
        assert self._plan
        _await_devices()
        began, opening_s, self._opening_s = time.monotonic(), self._opening_s, 0.0
        for _ in range(self._plan[1]):
            asked = time.monotonic()
            try:
                self._ahead.append((self._batches.take(fetch), self._batches.samples))
            except Exception as error:  # The script gets it in its turn, after the batches before.
                self._ended = error
                break
            self._report("drain", 0.0, time.monotonic() - asked + opening_s, self._batches.samples)
            opening_s = 0.0
        if self._ahead and not self._ended:  # The workers refill their buffers, and then rest.
            pace_s = (time.monotonic() - began) / len(self._ahead)
            time.sleep(min(_MOST_SETTLING_S, (2 * (self._declared.workers or 1) + 3) * pace_s))
        self._untimed = len(self._ahead) // 4  # They fill any queue between here and the device.

    def _end_cached_step(self) -> None:
        assert self._plan and self._returned_at
        self._is_serving, self._untimed = False, self._untimed - 1
        if not self._ahead or self._untimed == 0:
            _await_devices()
        if self._untimed < 0:
            now = time.monotonic()
            step_s = now - self._returned_at
            self._cached.append(Trained("cached", self._epoch, now, step_s, 0.0, self._samples))
        if self._ahead:
            return
        self._cached_steps += len(self._cached)
        while self._cached:
            self._send(self._cached.pop(0))
        if self._supervisor and self._cached_steps >= max(_LEAST_CACHED_STEPS, self._plan[1] / 2):
            self._send(Finished(self._epoch))
            threading.Event().wait()  # Until it is killed, so that it saves nothing.

    def _report(
        self, phase: str, compute_s: float, wait_s: float, samples: int, tokens: Count | None = None
    ) -> None:
        self._send(
            Trained(phase, self._epoch, time.monotonic(), compute_s, wait_s, samples, tokens)
        )

    def _send(self, message: Any) -> None:
        if self._supervisor:
            with tolerate(OSError):
                self._supervisor.send_bytes(encode(message))


def _size_of(array: Any) -> int:
    size = getattr(array, "nbytes", None)
    return size if type(size) is int else 4 * math.prod(array.shape)


def _uses_cuda() -> bool:
    cuda = sys.modules.get("torch.cuda")
    return bool(cuda and cuda.is_initialized())


def _await_devices() -> None:
    with tolerate(Exception):
        if _uses_cuda():
            sys.modules["torch.cuda"].synchronize()
        if (paddle := sys.modules.get("paddle")) and paddle.get_device() != "cpu":
            paddle.device.synchronize()
