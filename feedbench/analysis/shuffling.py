"""Tell whether a loader shuffles, and whether it does so anew in each epoch."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from feedbench.analysis.samples import LEAST_DISTINCT, Samples
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.records import Delivery

_LEAST_LABELS = 8  # Not counting the commonest label.


def order_repeats(samples: Samples) -> bool:
    if samples.whole_epochs < 2:
        return False
    if samples.are_identified:
        return all(all(map(_same_order, *epochs)) for epochs in pairwise(samples.orders))
    names = samples.lasting_fields
    orders = [[_labels(rank, names) for rank in ranks] for ranks in samples.epochs]
    return bool(names) and all(all(map(_same_labels, *epochs)) for epochs in pairwise(orders))


def _labels(batches: list[Delivery], names: list[str]) -> list[Hashable]:
    """Return each sample's values of these fields, in the order of delivery."""
    columns = ([each.digests.get(name, ()) for name in names] for each in batches)
    return [one for batch in columns for one in zip(*batch, strict=False)]


def _same_labels(one: Sequence[Hashable], other: Sequence[Hashable]) -> bool:
    """Whether they are equal, in a way that chance would not explain."""
    return one == other and len(one) - max(Counter(one).values(), default=0) >= _LEAST_LABELS


def _same_order(one: Sequence[Hashable], other: Sequence[Hashable]) -> bool:
    """Whether two orders are the same or, since workers may race, nearly the same."""
    if one == other:
        return len(one) >= LEAST_DISTINCT / 2
    places = {each: at for at, each in enumerate(one)}
    moves = [abs(at - places.get(each, -len(one))) for at, each in enumerate(other)]
    neighbours = len(set(pairwise(one)) & set(pairwise(other)))
    return neighbours > 0.6 * len(one) and fmean(moves) < 0.05 * len(one)


def looks_shuffled(samples: Samples, other: Samples | None) -> bool:
    """Whether the first epoch is shuffled, rather than read in order as for validation.

    Samples with no ids can only be judged against `other`, a launch with another seed.
    """
    if samples.scenario.settings.get("order") == "sorted":
        return False
    order: list[Any] = samples.orders[0][0]
    if samples.loader.shuffles is not None and (samples.by_index or not samples.has_ids):
        return samples.loader.shuffles
    if not samples.has_ids:
        if not samples.content_repeats:
            return False
        if not other or not other.are_known or other.scenario.seed == samples.scenario.seed:
            return False
        return _ascending_in(order, other.orders[0][0]) < 0.65
    if len({type(each) for each in order}) > 1:
        return False
    # Several workers, or files read at once, interleave runs that are each in order.
    lags = range(1, min(17, len(order) // 4))
    shares = [fmean(a < b for a, b in zip(order, order[lag:], strict=False)) for lag in lags]
    return all(0.25 < share < 0.75 for share in shares)


def _ascending_in(order: Sequence[Hashable], reference: Sequence[Hashable]) -> float:
    """Return the share of neighbours in `order` that come in the same order in `reference`."""
    places = {each: at for at, each in enumerate(reference)}
    known = [places[each] for each in order if each in places]
    return fmean(a < b for a, b in pairwise(known)) if len(known) > 2 else 1.0


def never_shuffled(samples: Samples) -> Finding:
    what = "samples" if samples.are_identified else "labels"
    message = (
        f"The {what} came in the same order in all {samples.whole_epochs} epochs, and nothing "
        "shows a shuffle. That is right for validation. For training, shuffle anew in each epoch."
    )
    return Finding(Code.FROZEN_ORDER, "info", message, {"epochs": samples.whole_epochs})


def frozen_order(samples: Samples) -> Finding:
    message = (
        f"The samples are shuffled, but came in the same order in all {samples.whole_epochs} "
        "epochs. Call set_epoch on the sampler, seed the shuffle with the epoch, or shuffle after "
        "the cache."
    )
    return Finding(Code.FROZEN_ORDER, "warning", message, {"epochs": samples.whole_epochs})
