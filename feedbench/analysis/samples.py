"""Whether the right samples came: each once an epoch, in a new order, with new augmentation."""

import statistics
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

from feedbench.measure.census import MAX_SAMPLES, Delivery
from feedbench.measure.evidence import Evidence
from feedbench.result import Finding
from feedbench.units import counted

_LEAST_DISTINCT = 32
_NATURAL_TWINS = 0.05  # Real datasets hold a few samples of equal content.
_EXAMPLES = 5

Ranks = list[list[Delivery]]


class Samples:
    """A sample's identity is its id, or else its content."""

    def __init__(self, evidence: Evidence) -> None:
        self.scenario = evidence.result.scenario
        ranks = evidence.deliveries
        self.has_ids = all(rank and all(each.ids is not None for each in rank) for rank in ranks)
        noted = min((rank[-1].epoch if rank else -1 for rank in ranks), default=-1)
        capped = any(sum(each.samples for each in rank) >= MAX_SAMPLES for rank in ranks)
        steps = evidence.result.series.steps.epoch
        # An epoch is whole once all its steps are on record, which the last one's may not be.
        on_record = bool(ranks) and all(len(rank) >= len(steps) for rank in ranks) and not capped
        self.whole = min(evidence.whole_epochs, noted + on_record)
        self.epochs: list[Ranks] = [[[] for _ in ranks] for _ in range(max(self.whole, noted >= 0))]
        for rank, deliveries in enumerate(ranks):
            for each in (each for each in deliveries if each.epoch < len(self.epochs)):
                self.epochs[each.epoch][rank].append(each)

    def of(self, delivery: Delivery) -> Sequence[Hashable]:
        return (delivery.ids or []) if self.has_ids else _contents(delivery)

    @cached_property
    def orders(self) -> list[list[list[Hashable]]]:
        """For each epoch and rank."""
        return [
            [[one for each in rank for one in self.of(each)] for rank in ranks]
            for ranks in self.epochs
        ]

    @cached_property
    def counts(self) -> list[Counter[Hashable]]:
        return [Counter(one for rank in ranks for one in rank) for ranks in self.orders]

    @property
    def are_known(self) -> bool:
        """Content tells samples apart only if there is enough of it that differs."""
        return bool(self.counts) and (self.has_ids or len(self.counts[0]) >= _LEAST_DISTINCT)

    @cached_property
    def content_repeats(self) -> bool:
        """Whether most samples come with the very same content in the second epoch."""
        return self.whole > 1 and _overlap(self.contents(0), self.contents(1)) > 0.9

    def contents(self, epoch: int) -> dict[Hashable, Hashable]:
        return {
            one: content
            for rank in self.epochs[epoch]
            for each in rank
            for one, content in zip(self.of(each), _contents(each), strict=False)
        }

    def field(self, epoch: int, name: str) -> dict[Hashable, int]:
        """One field's digest for each id."""
        return {
            one: digest
            for rank in self.epochs[epoch]
            for each in rank
            for one, digest in zip(each.ids or [], each.digests.get(name, []), strict=False)
        }

    def examples(self, found: Iterator[Hashable]) -> list[Any]:
        shown = [one for one, _ in zip(found, range(_EXAMPLES * self.has_ids), strict=False)]
        return [one if isinstance(one, int | str) else repr(one) for one in shown]


def _contents(delivery: Delivery) -> list[Hashable]:
    return list(zip(*delivery.digests.values(), strict=True))


def _overlap(one: dict[Hashable, Any], other: dict[Hashable, Any]) -> float:
    return len(one.items() & other.items()) / max(1, min(len(one), len(other)))


def repeats(samples: Samples, severity: Literal["warning", "error"]) -> Finding | None:
    """`duplicates`, or `padding` if they only fill the ranks' last batches."""
    if not samples.are_known:
        return None
    epoch = max(
        range(len(samples.counts)),
        key=lambda at: samples.counts[at].total() - len(samples.counts[at]),
    )
    counts, ranks, scenario = samples.counts[epoch], samples.epochs[epoch], samples.scenario
    delivered, extra = counts.total(), counts.total() - len(counts)
    if not extra:
        return None
    facts = {"epoch": epoch, "delivered": delivered, "distinct": len(counts)}
    evidence = facts | {
        "examples": samples.examples(one for one, count in counts.items() if count > 1)
    }
    last = scenario.gpus // scenario.ranks
    before = [one for rank in ranks for each in rank[:-last] for one in samples.of(each)]
    if len(set(before)) == len(before) and extra < len(counts) / 2 and epoch < samples.whole:
        message = (
            f"{counted(extra, 'sample')} of {delivered:,} came again in the last step, to even out "
            "the ranks or the batch. That is harmless in training, but skews an evaluation: drop "
            "the repeats there."
        )
        return Finding("padding", "info", message, evidence)
    if not samples.has_ids and extra < _NATURAL_TWINS * delivered:
        return None
    own = [set(order) for order in samples.orders[epoch]]
    unsharded = len(own) > 1 and all(len(each & own[0]) > 0.9 * len(own[0]) for each in own)
    if unsharded:
        advice = (
            "Every rank reads all the data. A trainer such as Lightning's or Hugging Face's shards "
            "a bare loader for you: then this is no fault, and the function should shard as it "
            "would. Otherwise use a DistributedSampler, or shard by rank."
        )
    elif sum(map(len, own)) == delivered:
        advice = (
            "The ranks' shares overlap: shard before shuffling, or shuffle with one seed on all "
            "ranks."
        )
    elif len(set(counts.values())) <= 2:
        advice = "Each worker seems to read the whole stream: split it among the workers."
    else:
        advice = (
            "Unless it samples with replacement on purpose, check how the workers split the data."
        )
    by = "" if samples.has_ids else " (by content)"
    message = (
        f"Epoch {epoch} delivered {delivered:,} samples, but only {len(counts):,} distinct "
        f"ones{by}. {advice}"
    )
    return Finding("duplicates", "warning" if unsharded else severity, message, evidence)


def missing(samples: Samples, alone: Samples | None) -> Finding | None:
    """Against one rank with no workers, or the other epochs if repeats took their place."""
    if (
        not samples.are_known
        or not samples.whole
        or not (samples.has_ids or samples.content_repeats)
    ):
        return None
    first, scenario = samples.counts[0], samples.scenario
    known: set[Hashable] = set()
    expected = len(alone.counts[0]) if alone and alone.whole and alone.are_known else 0
    if alone and expected and samples.has_ids:
        known |= alone.counts[0].keys()
    if first.total() > len(first) and len(first) < first.total() - scenario.gpus * (
        scenario.batch_size or 1
    ):
        seen = {one for counts in samples.counts for one in counts}
        known, expected = known | seen, max(expected, min(len(seen), first.total()))
    # drop_last costs each rank up to a batch, and a stream up to one in each worker.
    tolerated = scenario.gpus * max(1, scenario.workers or 1) * (scenario.batch_size or 1)
    always = known - {one for counts in samples.counts for one in counts}
    lost = expected - len(first)
    full = all(each.samples == scenario.batch_size for rank in samples.epochs[0] for each in rank)
    if lost <= 0 or (
        lost < tolerated and (full or (lost < scenario.gpus and len(always) < scenario.gpus))
    ):
        return None
    message = (
        f"An epoch delivers {len(first):,} of the {expected:,} samples, so {lost:,} are missing. "
        "Check that the shares of all ranks and workers add up to the data, and that it is "
        "sharded before it is shuffled."
    )
    examples = samples.examples(one for one in known if one not in first)
    return Finding(
        "missing",
        "error",
        message,
        {"expected": expected, "distinct": len(first), "examples": examples},
    )


def order_repeats(samples: Samples) -> bool:
    if not samples.are_known or samples.whole < 2:
        return False
    return all(
        _same_order(*pair)
        for epochs in pairwise(samples.orders)
        for pair in zip(*epochs, strict=True)
    )


def _same_order(one: Sequence[Hashable], other: Sequence[Hashable]) -> bool:
    """Workers may race, so nearly the same will do: like neighbours, in like places."""
    if one == other:
        return len(one) >= _LEAST_DISTINCT / 2
    places = {each: at for at, each in enumerate(one)}
    moves = [abs(at - places.get(each, -len(one))) for at, each in enumerate(other)]
    neighbours = len(set(pairwise(one)) & set(pairwise(other)))
    return neighbours > 0.6 * len(one) and statistics.fmean(moves) < 0.05 * len(one)


def looks_shuffled(samples: Samples, alone: Samples | None) -> bool:
    """A loader that reads in order means to, as for validation."""
    order: list[Any] = samples.orders[0][0]
    if not samples.has_ids:
        reseeded = (
            alone is not None and alone.are_known and alone.scenario.seed != samples.scenario.seed
        )
        return reseeded and alone is not None and _ascending_in(order, alone.orders[0][0]) < 0.65
    if len({type(each) for each in order}) > 1:
        return False
    # Several workers, or files read at once, interleave runs that are each in order.
    lags = range(1, min(17, len(order) // 4))
    shares = [
        statistics.fmean(a < b for a, b in zip(order, order[lag:], strict=False)) for lag in lags
    ]
    return all(0.25 < share < 0.75 for share in shares)


def _ascending_in(order: Sequence[Hashable], reference: Sequence[Hashable]) -> float:
    places = {each: at for at, each in enumerate(reference)}
    known = [places[each] for each in order if each in places]
    return statistics.fmean(a < b for a, b in pairwise(known)) if len(known) > 2 else 1.0


def frozen_order(samples: Samples) -> Finding:
    message = (
        f"The samples are shuffled, but came in the same order in all {samples.whole} epochs. Call "
        "set_epoch on the sampler, seed the shuffle with the epoch, or shuffle after the cache."
    )
    return Finding("frozen-order", "warning", message, {"epochs": samples.whole})


def never_shuffled(samples: Samples) -> Finding:
    message = (
        f"The samples came in the same order in all {samples.whole} epochs, and nothing shows a "
        "shuffle. That is right for validation. For training, shuffle anew in each epoch."
    )
    return Finding("frozen-order", "info", message, {"epochs": samples.whole})


def repeated_draws(samples: Samples) -> Finding | None:
    """A field that is drawn anew for a sample in each epoch, yet from too few different values."""
    if not samples.has_ids or samples.whole < 2:
        return None
    for name in samples.epochs[0][0][0].noisy:
        first, second = samples.field(0, name), samples.field(1, name)
        values = Counter(first.values())
        if len(values) < _LEAST_DISTINCT or _overlap(first, second) > 0.5:
            continue
        [(copies, count)] = Counter(values.values()).most_common(1)
        if copies > 1 and count > 0.8 * len(values) and copies <= 64:
            fault = (
                f"only {len(values):,} distinct values among {len(first):,} samples: workers or "
                "ranks draw the same"
            )
        elif copies == 1 and len(values.keys() & second.values()) > 0.9 * len(values):
            fault = "the same values in every epoch, on other samples: each epoch draws the same"
        else:
            continue
        message = (
            f"The field {name!r} has {fault} random numbers. Seed the generator by worker, rank "
            "and epoch."
        )
        return Finding(
            "repeated-augmentation", "warning", message, {"field": name, "distinct": len(values)}
        )
    return None


def replayed_draws(samples: Samples, other: Samples | None) -> Finding | None:
    """Content that never changes within a launch, but does between launches."""
    if not samples.are_known or not samples.content_repeats or not other or not other.are_known:
        return None
    if not samples.has_ids and other.scenario.seed == samples.scenario.seed:
        return None
    first, again = samples.contents(0), other.contents(0)
    shared = len(first.keys() & again.keys())
    if (samples.has_ids and shared < _LEAST_DISTINCT) or len(
        first.items() & again.items()
    ) > 0.6 * (shared or 1):
        return None
    message = (
        "Each sample has the same content in every epoch, but other content in another launch. So "
        "its random augmentation is cached, or seeded without the epoch: augment after the cache, "
        "with a new seed each epoch. If the data itself is made up at random, this is no fault."
    )
    return Finding(
        "repeated-augmentation",
        "warning",
        message,
        {"epochs": samples.whole, "samples": len(first)},
    )


def in_one_launch(evidence: Evidence) -> list[Finding]:
    """What ids alone show. `diagnose` makes the other checks."""
    samples = Samples(evidence)
    if not samples.has_ids:
        return []
    by_length = evidence.result.scenario.settings.get("order") == "sorted"
    frozen = not by_length and order_repeats(samples) and looks_shuffled(samples, None)
    found = [repeats(samples, "warning"), frozen_order(samples) if frozen else None]
    return [each for each in found if each]
