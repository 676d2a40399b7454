"""Tell whether batches mix the classes as the data does."""

import re
from collections import Counter, defaultdict
from statistics import fmean, pvariance
from typing import NamedTuple

from feedbench.analysis.samples import Samples
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.records import Delivery

_LABEL = re.compile(r"label|target|class|categor|^cls$|^y$", re.IGNORECASE)
_LENGTH = re.compile(r"len|mask|size|shape|durat|frames|position|type_id|bucket", re.IGNORECASE)
# Both count the classes in a batch beyond its first.
_WEAK = 0.55  # As a share of what a full shuffle would give.
_LEAST_EXPECTED = 30  # Over all batches, so that chance cannot lose half of them.


class Mixing(NamedTuple):
    """The classes in a batch: as delivered, and if its rank's samples were fully shuffled."""

    field: str
    classes: int
    found: float
    expected: float

    @property
    def share(self) -> float:
        return (self.found - 1) / (self.expected - 1)


def measure(samples: Samples) -> Mixing | None:
    """Return the mixing of the worst mixed field that could be a label, if there is one."""
    ranks = [rank for ranks in samples.epochs for rank in ranks if rank]
    names = [name for name in ranks[0][0].digests if not _LENGTH.search(name)] if ranks else []
    found = [each for name in names if (each := _of_field(ranks, name))]
    named = [each for each in found if _LABEL.search(each.field)]
    return min(named or found, key=lambda each: each.share, default=None)


def _of_field(ranks: list[list[Delivery]], name: str) -> Mixing | None:
    found, expected, classes = [], [], set[int]()
    for rank in ranks:
        batches = [each.digests.get(name, []) for each in rank]
        counts = Counter(value for batch in batches for value in batch)
        total = counts.total()
        if not total or len(counts) > total / 3 or _sets_size(rank, name) or _is_grouped(batches):
            return None
        by_size = {
            size: sum(1 - (1 - count / total) ** size for count in counts.values())
            for size in set(map(len, batches))
        }
        found += [len(set(batch)) for batch in batches]
        expected += [by_size[len(batch)] for batch in batches]
        classes |= counts.keys()
    if sum(expected) - len(expected) < _LEAST_EXPECTED or fmean(expected) < 1.4:
        return None
    return Mixing(name, len(classes), fmean(found), fmean(expected))


def _sets_size(rank: list[Delivery], name: str) -> bool:
    """Whether the field tells how large a batch's samples are, as with buckets by length."""
    sizes: dict[int, list[float]] = defaultdict(list)
    for each in rank:
        for value in each.digests.get(name, []):
            sizes[value].append(each.size_bytes / each.samples)
    every = [size for group in sizes.values() for size in group]
    within = sum(pvariance(group) * len(group) for group in sizes.values()) / len(every)
    return pvariance(every) > (0.05 * fmean(every)) ** 2 and within < 0.5 * pvariance(every)


def _is_grouped(batches: list[list[int]]) -> bool:
    """Whether each batch has the same few samples of each of its classes, as in metric learning."""
    shapes = Counter(tuple(Counter(batch).values()) for batch in batches)
    [(shape, count)] = shapes.most_common(1)
    return len(shape) > 2 and set(shape) == {shape[0]} != {1} and count > 0.9 * len(batches)


def weak_shuffle(mixing: Mixing) -> Finding | None:
    if mixing.share > _WEAK:
        return None
    message = (
        f"A batch holds {mixing.found:.1f} of the {mixing.classes:,} values of the field "
        f"{mixing.field!r}, where a full shuffle would give {mixing.expected:.1f}. Shuffle the "
        "samples once before storing them, or read from more shards at once through a larger "
        "buffer, and shuffle before batching."
    )
    return Finding(Code.WEAK_SHUFFLE, "warning", message, mixing._asdict())
