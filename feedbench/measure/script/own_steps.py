"""Time a script's own steps: as they are, and then on batches that were read ahead.

Time in `next()` alone would mislead, since a GPU may still be computing meanwhile. With the batches
at hand and the workers idle, a step takes what it would if data were always ready.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from feedbench.frameworks import events, registry, sites
from feedbench.frameworks.adapter import Loader, watch_next
from feedbench.frameworks.batches import Counter
from feedbench.frameworks.events import Call, Listener
from feedbench.measure.protocol import Assignment, Finished, Imported, Trained, encode
from feedbench.measure.rank import passes, set_up
from feedbench.measure.rank.tokens import Count, TokenCounter
from feedbench.measure.script import handover
from feedbench.measure.script.finder import BatchFunction
from feedbench.measure.script.unseen import UnseenTraining
from feedbench.model.nests import arrays
from feedbench.model.records import Description
from feedbench.probes import probe
from feedbench.probes.stages import timer
from feedbench.system import procfs
from feedbench.system.logs import tolerate

_WARM_UP_STEPS = 3
_ENOUGH = ((20, 4.0), (6, 10.0))  # Steps and seconds: either pair ends the steady steps.
_LONGEST_STEADY_S = 20.0  # After so long, enough steps end the phase however short they were.
_AHEAD = 4, 64  # The fewest batches to read ahead, if they fit, and the most.
_CACHED_S = 2.5
_LEAST_CACHED_STEPS = 3
_READING_S = 8.0
_MOST_BYTES = 2**30
_MOST_TENSORS = 400  # Each one from a torch worker holds a descriptor.
_MOST_SETTLING_S = 3.0
_NOTICE_STEPS = 2  # For the job's other ranks to hear when to read ahead.
_MOST_UNTIMED_PASSES = 8


class OwnSteps:
    """Stands between the training loop and its loader. Of several ranks, only the first reports."""

    is_busy = False

    def __init__(self, assignment: Assignment, unseen: UnseenTraining) -> None:
        self._assignment = assignment
        self._unseen = unseen
        self._cycled_at: sites.Site | None = None
        self._taken_in_pass = self._untimed_passes = 0
        self._first_at = 0.0
        self._cached: list[Trained] = []  # The steps on the batches that are now at hand.
        self._plan_file = Path(assignment.scratch, "read-ahead")
        self._supervisor: Connection | None = None
        self._recorder = probe.Recorder(assignment.scratch)
        self._loader = Description()
        self._counter = Counter(assignment.scenario.id_key)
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

    def expect(self, loader: Loader) -> None:
        if self._epoch >= 0 or self._supervisor or not set_up.is_first_on_host():
            return
        self._supervisor = handover.claim(self._assignment, loader)
        if self._supervisor:
            baseline = procfs.resident_anonymous(os.getpid())
            self._send(Imported({}, registry.builds(), baseline, 0.0))
            probe.start(self._assignment.diagnostics.probes, self._recorder)

    def iterate(self, loader: Loader, start: Call) -> Any:
        with tolerate(Exception):
            self.expect(loader)
            self._loader = loader.describe()
            if self._supervisor:
                passes.record(self._loader, self._recorder)
        events.emit(Listener.epoch_begun)
        began = time.monotonic()
        iterator = start()
        self._epoch, self._returned_at = self._epoch + 1, None
        self._opening_s = time.monotonic() - began
        if self._is_serving:
            self._fit_into_a_pass()
        self._ended, self._is_serving, self._taken_in_pass = None, False, 0
        self._cycled_at = sites.user_site() if sites.is_in_cycle() else None
        if not hasattr(iterator, "__dict__"):
            return self._as_generator(iterator)
        watch_next(iterator, "steps", lambda _, fetch: self._take(fetch))
        return iterator

    def call(self, loader: BatchFunction) -> Any:
        if self._epoch < 0:
            self.expect(loader)
            self._epoch = 0
        return self._take(loader.start)

    def _fit_into_a_pass(self) -> None:
        """The script left a pass early, as at a `break`, so read no further ahead than it goes."""
        assert self._plan
        self._ahead.clear()
        self._cached.clear()  # The device was not waited for, so they may be too short.
        self._plan = self._plan[0], max(1, min(self._plan[1], self._taken_in_pass - 1))
        self._untimed_passes += 1
        if self._untimed_passes == _MOST_UNTIMED_PASSES and not self._cached_steps:
            handover.ask_to_stop(self._assignment, "one-batch", str(sites.user_site()))

    def _as_generator(self, iterator: Iterator[Any]) -> Iterator[Any]:
        while True:
            try:
                yield self._take(iterator.__next__)
            except StopIteration:
                return

    def _count(self, batch: Any) -> int:
        with tolerate(Exception):  # A batch may hold anything.
            size = self._loader.batch_size
            return self._counter.count(batch, size, size is not None) or 1
        return 0

    def _fetch(self, fetch: Call) -> tuple[Any, int]:
        batch = events.around(Listener.take_batch, fetch, None, self._count)
        return batch, self._count(batch) if self._supervisor else 0

    def _take(self, fetch: Call) -> Any:
        self._unseen.pause()
        try:
            return self._next_batch(fetch)
        except StopIteration:
            self._unseen.resume()
            if self._cycled_at:
                handover.ask_to_stop(self._assignment, "cycle", str(self._cycled_at))
            raise

    def _next_batch(self, fetch: Call) -> Any:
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

    def _steady_step(self, fetch: Call) -> Any:
        asked = time.monotonic()
        if self._returned_at is not None:  # Between epochs a script validates and saves.
            self._compute_s = asked - self._returned_at
        batch, samples = self._fetch(fetch)
        wait_s, self._opening_s = time.monotonic() - asked + self._opening_s, 0.0
        phase = (
            "first" if self._taken == 1 else "cold" if self._taken <= _WARM_UP_STEPS else "steady"
        )
        self._report(phase, self._compute_s, wait_s, samples, self._tokens.count([batch]))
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
            for framework in registry.imported():
                framework.watch_copies(batch)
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

    def _read_ahead(self, fetch: Call) -> None:
        assert self._plan
        _await_devices()
        began, opening_s, self._opening_s = time.monotonic(), self._opening_s, 0.0
        for _ in range(self._plan[1]):
            asked = time.monotonic()
            try:
                self._ahead.append(self._fetch(fetch))
            except Exception as error:  # The script gets it in its turn, after the batches before.
                self._ended = error
                break
            self._report("drain", 0.0, time.monotonic() - asked + opening_s, self._ahead[-1][1])
            opening_s = 0.0
        if self._ahead and not self._ended:  # The workers refill their buffers, and then rest.
            pace_s = (time.monotonic() - began) / len(self._ahead)
            time.sleep(min(_MOST_SETTLING_S, (2 * (self._loader.workers or 1) + 3) * pace_s))
        self._untimed = len(self._ahead) // 4  # The first steps only fill the device's queue.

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


def _await_devices() -> None:
    for framework in registry.imported():
        with tolerate(Exception):
            framework.devices.wait()
