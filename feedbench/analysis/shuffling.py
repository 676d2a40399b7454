"""Whether each epoch had a new order."""

import statistics
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

from feedbench.analysis.samples import LEAST_DISTINCT, Samples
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
