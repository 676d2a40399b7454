"""The samples that a launch delivered, by epoch and rank."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from feedbench.model.deliveries import MAX_SAMPLES, Delivery
from feedbench.model.evidence import Evidence

LEAST_DISTINCT = 32
_EXAMPLES = 5

Ranks = list[list[Delivery]]


class Samples:
    """A launch's samples, each known by its id, or else by its content.

    `epochs[epoch][rank][batch]` is a Delivery. The first `whole_epochs` were recorded to their end.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.scenario = evidence.result.scenario
        ranks = evidence.deliveries
        self.has_ids = all(rank and all(each.ids is not None for each in rank) for rank in ranks)
        noted = min((rank[-1].epoch if rank else -1 for rank in ranks), default=-1)
        capped = any(sum(each.samples for each in rank) >= MAX_SAMPLES for rank in ranks)
        steps = evidence.result.series.steps.epoch
        # An epoch is whole once all its steps are on record, which the last one's may not be.
        on_record = bool(ranks) and all(len(rank) >= len(steps) for rank in ranks) and not capped
        self.whole_epochs = min(evidence.whole_epochs, noted + on_record)
        self.epochs: list[Ranks] = [
            [[] for _ in ranks] for _ in range(max(self.whole_epochs, noted >= 0))
        ]
        for rank, deliveries in enumerate(ranks):
            for each in (each for each in deliveries if each.epoch < len(self.epochs)):
                self.epochs[each.epoch][rank].append(each)
        if self.epochs and not self.whole_epochs:
            self.epochs = [self._before_it_could_repeat(self.epochs[0])]

    def _before_it_could_repeat(self, ranks: Ranks) -> Ranks:
        """Return the start of an unfinished epoch: an endless one rightly repeats its samples."""
        distinct = len({one for rank in ranks for each in rank for one in self.of(each)})
        share = distinct // (2 * len(ranks))
        return [rank[: max(2, share // (rank[0].samples or 1))] for rank in ranks]

    def of(self, delivery: Delivery) -> Sequence[Hashable]:
        return (delivery.ids or []) if self.has_ids else _contents(delivery)

    @cached_property
    def orders(self) -> list[list[list[Hashable]]]:
        """The samples in the order of delivery, for each epoch and rank."""
        return [
            [[one for each in rank for one in self.of(each)] for rank in ranks]
            for ranks in self.epochs
        ]

    @cached_property
    def counts(self) -> list[Counter[Hashable]]:
        return [Counter(one for rank in ranks for one in rank) for ranks in self.orders]

    @property
    def are_known(self) -> bool:
        """Whether samples can be told apart: by ids, or by enough content that differs."""
        return bool(self.counts) and (self.has_ids or len(self.counts[0]) >= LEAST_DISTINCT)

    @cached_property
    def content_repeats(self) -> bool:
        """Whether most samples come with the very same content in the second epoch."""
        return self.whole_epochs > 1 and overlap(self.contents(0), self.contents(1)) > 0.9

    def contents(self, epoch: int) -> dict[Hashable, Hashable]:
        return {
            one: content
            for rank in self.epochs[epoch]
            for each in rank
            for one, content in zip(self.of(each), _contents(each), strict=False)
        }

    def field(self, epoch: int, name: str) -> dict[Hashable, int]:
        """Return one field's digest for each id."""
        return {
            one: digest
            for rank in self.epochs[epoch]
            for each in rank
            for one, digest in zip(each.ids or [], each.digests.get(name, []), strict=False)
        }

    def examples(self, found: Iterator[Hashable]) -> list[Any]:
        shown = islice(found, _EXAMPLES if self.has_ids else 0)
        return [one if isinstance(one, int | str) else repr(one) for one in shown]


def _contents(delivery: Delivery) -> list[Hashable]:
    return list(zip(*delivery.digests.values(), strict=True))


def overlap(one: dict[Hashable, Any], other: dict[Hashable, Any]) -> float:
    return len(one.items() & other.items()) / max(1, min(len(one), len(other)))
