"""Whether each epoch had a new order and new augmentation."""

import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

from feedbench.analysis.samples import LEAST_DISTINCT, Samples, overlap
from feedbench.model.codes import Code
from feedbench.model.findings import Finding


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
        return len(one) >= LEAST_DISTINCT / 2
    places = {each: at for at, each in enumerate(one)}
    moves = [abs(at - places.get(each, -len(one))) for at, each in enumerate(other)]
    neighbours = len(set(pairwise(one)) & set(pairwise(other)))
    return neighbours > 0.6 * len(one) and statistics.fmean(moves) < 0.05 * len(one)


def looks_shuffled(samples: Samples, alone: Samples | None) -> bool:
    """A loader that reads in order means to, as for validation."""
    if samples.scenario.settings.get("order") == "sorted":
        return False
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
    return Finding(Code.FROZEN_ORDER, "warning", message, {"epochs": samples.whole})


def never_shuffled(samples: Samples) -> Finding:
    message = (
        f"The samples came in the same order in all {samples.whole} epochs, and nothing shows a "
        "shuffle. That is right for validation. For training, shuffle anew in each epoch."
    )
    return Finding(Code.FROZEN_ORDER, "info", message, {"epochs": samples.whole})


def repeated_draws(samples: Samples) -> Finding | None:
    """A field that is drawn anew for a sample in each epoch, yet from too few different values."""
    if not samples.has_ids or samples.whole < 2:
        return None
    for name in samples.epochs[0][0][0].noisy:
        first, second = samples.field(0, name), samples.field(1, name)
        values = Counter(first.values())
        if len(values) < LEAST_DISTINCT or overlap(first, second) > 0.5:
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
            Code.REPEATED_AUGMENTATION, "warning", message, {"field": name, "distinct": len(values)}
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
    if (samples.has_ids and shared < LEAST_DISTINCT) or len(first.items() & again.items()) > 0.6 * (
        shared or 1
    ):
        return None
    message = (
        "Each sample has the same content in every epoch, but other content in another launch. So "
        "its random augmentation is cached, or seeded without the epoch: augment after the cache, "
        "with a new seed each epoch. If the data itself is made up at random, this is no fault."
    )
    return Finding(
        Code.REPEATED_AUGMENTATION,
        "warning",
        message,
        {"epochs": samples.whole, "samples": len(first)},
    )
