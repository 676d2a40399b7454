"""Keep a loader's place: how far training has got, and where the next pass over it starts."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_FREE_LOOKS = 2  # A loop that peeks more often in a row is training on `next(iter(loader))`.


class Position(NamedTuple):
    """An epoch, and the number of its batches that have been given."""

    epoch: int
    step: int


class Cursor:
    """`reached` is what a checkpoint holds, and `has_ended` says that its epoch has no batch left.

    Each pass moves on to a new epoch, as a DataLoader's does. A look at one batch does not, since
    it often happens on one rank alone, and the ranks must agree on the epoch.
    """

    def __init__(self) -> None:
        self.reached = self.next_start = Position(0, 0)
        self.has_ended = False
        self._resumed: Position | None = None
        self._looks = 0

    def set_epoch(self, epoch: int) -> None:
        if self._resumed and self._resumed.epoch != epoch:
            self._resumed = None
        self.next_start, self._looks = self._resumed or Position(epoch, 0), 0
        if epoch != self.reached.epoch:
            self.reached, self.has_ended = self.next_start, False

    def resume(self, position: Position, has_ended: bool) -> None:
        self.reached = self._resumed = position
        self.has_ended, self._looks = has_ended, 0
        self.next_start = Position(position.epoch + 1, 0) if has_ended else position

    def one_pass(self, batches_from: Callable[[Position], Iterator[T]]) -> Iterator[T]:
        """Yield the rest of the next epoch, and follow what is taken."""
        start = own = self.next_start
        interrupted = self.reached if self.reached.step and not self.has_ended else None
        try:
            for batch in batches_from(start):
                own = Position(own.epoch, own.step + 1)
                self.reached, self.has_ended = own, False
                if own.step == start.step + 2:
                    self._looks = 0
                    self._move_on_from(start)
                yield batch
        except GeneratorExit:
            if own.step == start.step + 1 and self.reached is own:
                self._note_look(start, interrupted)
            raise
        self.reached, self.has_ended, self._resumed = own, True, None
        self._move_on_from(start)

    def _note_look(self, start: Position, interrupted: Position | None) -> None:
        if interrupted:  # The look came in mid-epoch, so keep training's place.
            self.reached = interrupted
        if start is not self._resumed:
            self._looks += 1
            if self._looks > _FREE_LOOKS:
                self._move_on_from(start)

    def _move_on_from(self, start: Position) -> None:
        if self.next_start is start:  # Or else `set_epoch` has been called since.
            self.next_start = Position(start.epoch + 1, 0)
