"""The samples that a launch delivered, by epoch and rank."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import islice, repeat
from typing import Any

from feedbench.model.recording import Recording
from feedbench.model.records import MAX_SAMPLES, Delivery

LEAST_DISTINCT = 32
_EXAMPLES = 5

Ranks = list[list[Delivery]]


class Samples:
    """A launch's samples, each known by its id, by its index in the dataset, or by its content.

    `epochs[epoch][rank][batch]` is a Delivery. The first `whole_epochs` were recorded to their end.
    """

    def __init__(self, recording: Recording, alone: Recording | None = None) -> None:
        """`alone` is a launch on one rank, which shows whether the ranks index one dataset."""
        self.scenario = recording.result.scenario
        self.loader = recording.loader
        ranks = recording.deliveries
        self.has_ids = all(rank and all(each.ids is not None for each in rank) for rank in ranks)
        noted = min((rank[-1].epoch if rank else -1 for rank in ranks), default=-1)
        capped = any(sum(each.samples for each in rank) >= MAX_SAMPLES for rank in ranks)
        steps = recording.result.series.steps.epoch
        # An epoch is whole once all its steps are on record, which the last one's may not be.
        on_record = bool(ranks) and all(len(rank) >= len(steps) for rank in ranks) and not capped
        self.whole_epochs = min(recording.whole_epochs, noted + on_record)
        self.epochs: list[Ranks] = [
            [[] for _ in ranks] for _ in range(max(self.whole_epochs, noted >= 0))
        ]
        for rank, deliveries in enumerate(ranks):
            for each in deliveries:
                if each.epoch < len(self.epochs):
                    self.epochs[each.epoch][rank].append(each)
        self.by_index = not self.has_ids and self._indices_name_samples()
        self.ranks_index_apart = self.by_index and not self._ranks_share_indices(alone)
        if self.by_index:
            self._take_indices_for_ids()
        if self.epochs and not self.whole_epochs:
            self.epochs = [self._before_it_could_repeat(self.epochs[0])]

    def _indices_name_samples(self) -> bool:
        """Whether an index always gives one sample. A dataset may shuffle or draw by itself."""
        batches = [each for ranks in self.epochs for rank in ranks for each in rank]
        if not batches or any(each.indices is None for each in batches):
            return False
        lasting = self.lasting_fields
        return not lasting or any(
            all(map(_agree, self.epochs[0], self.epochs[1], repeat(name))) for name in lasting
        )

    def _ranks_share_indices(self, alone: Recording | None) -> bool:
        """Whether an index means the same on every rank, and not each in its own files."""
        first, *others = self.epochs[0]
        length = alone.loader.dataset_length if alone else None
        if others and length not in (None, self.loader.dataset_length):
            return False
        asked = [
            {index for each in rank for index in each.indices or ()} for rank in self.epochs[0]
        ]
        if sum(map(len, asked)) - len(set().union(*asked)) < LEAST_DISTINCT / 2:
            return True
        lasting = self.lasting_fields
        agreed = any(all(_agree(first, other, name) for other in others) for name in lasting)
        return agreed if lasting else bool(length)

    def _take_indices_for_ids(self) -> None:
        self.has_ids = True
        for ranks in self.epochs:
            for rank, batches in enumerate(ranks):
                for at, each in enumerate(batches):
                    ids: list[Any] = each.indices or []
                    ids = [(rank, index) for index in ids] if self.ranks_index_apart else ids
                    batches[at] = each._replace(ids=ids)

    @cached_property
    def lasting_fields(self) -> list[str]:
        """The fields that differ between samples and that no augmentation changes, as a label."""
        if self.whole_epochs < 2:
            return []
        names = dict.fromkeys(name for each in self.batches(0) for name in each.digests)
        values = {name: [Counter(self.column(epoch, name)) for epoch in (0, 1)] for name in names}
        return [name for name, (one, other) in values.items() if _are_alike(one, other)]

    def batches(self, epoch: int) -> list[Delivery]:
        return [each for rank in self.epochs[epoch] for each in rank]

    def column(self, epoch: int, name: str) -> list[int]:
        return [one for each in self.batches(epoch) for one in each.digests.get(name, ())]

    def total(self, epoch: int) -> int:
        return sum(each.samples for each in self.batches(epoch))

    @property
    def drops_last(self) -> bool:
        """Whether every batch is full, so that a short one may have been dropped."""
        return len({each.samples for each in self.batches(0)}) == 1

    @property
    def workers(self) -> int:
        return (self.scenario.workers if self.loader.workers is None else self.loader.workers) or 0

    @property
    def are_identified(self) -> bool:
        """Whether a sample would be known again, in another rank or epoch."""
        return self.are_known and (self.has_ids or self.content_repeats)

    def _before_it_could_repeat(self, ranks: Ranks) -> Ranks:
        """Return the start of an unfinished epoch: an endless one rightly repeats its samples."""
        distinct = len({one for rank in ranks for each in rank for one in self.of(each)})
        share = distinct // (2 * len(ranks))
        return [rank[: max(2, share // (rank[0].samples or 1))] for rank in ranks]

    def of(self, delivery: Delivery) -> Sequence[Hashable]:
        return (delivery.ids or []) if self.has_ids else contents_of(delivery)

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
            for each in self.batches(epoch)
            for one, content in zip(self.of(each), contents_of(each), strict=False)
        }

    def field(self, epoch: int, name: str) -> dict[Hashable, int]:
        """Return one field's digest for each id."""
        return {
            one: digest
            for each in self.batches(epoch)
            for one, digest in zip(each.ids or [], each.digests.get(name, []), strict=False)
        }

    def examples(self, found: Iterator[Hashable]) -> list[Any]:
        shown = islice(found, _EXAMPLES if self.has_ids else 0)
        return [one if isinstance(one, int | str) else repr(one) for one in shown]


def _are_alike(one: Counter[int], other: Counter[int]) -> bool:
    """Whether two epochs have the same values of a field, and more than one of them."""
    recurring = sum(count for value, count in one.items() if value in other)
    return len(one) > 1 and recurring > 0.9 * one.total()


def _agree(one: list[Delivery], other: list[Delivery], name: str) -> bool:
    """Whether a field has the same value at the indices that both asked for."""
    first, second = (
        {
            index: value
            for each in batches
            for index, value in zip(each.indices or (), each.digests.get(name, ()), strict=False)
        }
        for batches in (one, other)
    )
    return len(first.items() & second.items()) >= 0.95 * len(first.keys() & second.keys())


def contents_of(delivery: Delivery) -> list[Hashable]:
    return list(zip(*delivery.digests.values(), strict=True))


def overlap(one: dict[Hashable, Any], other: dict[Hashable, Any]) -> float:
    return len(one.items() & other.items()) / max(1, min(len(one), len(other)))
