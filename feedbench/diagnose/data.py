"""The findings about the samples that `diagnose` saw: repeats, gaps, order and augmentation."""

from collections import Counter
from collections.abc import Hashable, Iterator

from feedbench.analysis import duplicates, shuffling
from feedbench.analysis.samples import LEAST_DISTINCT, Samples, overlap
from feedbench.diagnose.experiments import Experiments
from feedbench.model.codes import Code
from feedbench.model.findings import Finding


def findings(
    experiments: Experiments, delivered: Samples, so_far: list[Finding]
) -> Iterator[Finding | None]:
    yield duplicates.repeats(delivered, "error")
    if not delivered.are_known or not delivered.whole:
        return
    worth_it = experiments.can_be_simpler or delivered.content_repeats
    alone = (
        Samples(experiments.alone(1))
        if worth_it and experiments.first.result.status == "ok"
        else None
    )
    yield missing(delivered, alone)
    by_length = any(each.code == Code.BATCH_GROWTH for each in so_far)
    if shuffling.order_repeats(delivered):
        shuffled = not by_length and shuffling.looks_shuffled(delivered, alone)
        yield (shuffling.frozen_order(delivered) if shuffled else never_shuffled(delivered))
    yield repeated_draws(delivered) or replayed_draws(delivered, alone)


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
        Code.MISSING,
        "error",
        message,
        {"expected": expected, "distinct": len(first), "examples": examples},
    )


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
