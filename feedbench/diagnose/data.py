"""Check the samples for repeats, gaps, a frozen order and repeated draws. Runs in the command."""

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
    """Yield each check's finding, or `None`. One that needs only the batches' sizes goes here."""
    yield duplicates.repeats(delivered, "error")
    if delivered.are_known and delivered.whole_epochs:
        yield from _across_epochs(experiments, delivered, so_far)


def _across_epochs(
    experiments: Experiments, delivered: Samples, so_far: list[Finding]
) -> Iterator[Finding | None]:
    """Make the checks that need whole epochs of samples that can be told apart."""
    worth_it = experiments.has_many_processes or delivered.content_repeats
    single = None
    if worth_it and experiments.first.result.status == "ok":
        single = Samples(experiments.single_process(1))
    yield missing(delivered, single)
    by_length = any(each.code == Code.BATCH_GROWTH for each in so_far)
    if shuffling.order_repeats(delivered):
        shuffled = not by_length and shuffling.looks_shuffled(delivered, single)
        yield (shuffling.frozen_order(delivered) if shuffled else never_shuffled(delivered))
    yield repeated_draws(delivered) or replayed_draws(delivered, single)


def missing(samples: Samples, single: Samples | None) -> Finding | None:
    """Return a finding if the first epoch lacks samples that `single`, or another epoch, has."""
    is_comparable = samples.has_ids or samples.content_repeats
    if not samples.are_known or not samples.whole_epochs or not is_comparable:
        return None
    first, gpus = samples.counts[0], samples.scenario.gpus
    batch_size, workers = samples.scenario.batch_size, samples.scenario.workers
    step_samples = gpus * (batch_size or 1)
    seen = {one for counts in samples.counts for one in counts}
    known: set[Hashable] = set()
    expected = len(single.counts[0]) if single and single.whole_epochs and single.are_known else 0
    if single and expected and samples.has_ids:
        known |= single.counts[0].keys()
    if first.total() - len(first) > step_samples:
        known, expected = known | seen, max(expected, min(len(seen), first.total()))
    lost = expected - len(first)
    # drop_last costs each rank up to a batch, and a stream up to one in each worker.
    tolerated = step_samples * max(1, workers or 1)
    full = all(each.samples == batch_size for rank in samples.epochs[0] for each in rank)
    evens_out_ranks = lost < gpus and len(known - seen) < gpus
    if lost <= 0 or (lost < tolerated and (full or evens_out_ranks)):
        return None
    message = (
        f"An epoch delivers {len(first):,} of the {expected:,} samples, so {lost:,} are missing. "
        "Check that the shares of all ranks and workers add up to the data, and that it is "
        "sharded before it is shuffled."
    )
    examples = samples.examples(one for one in known if one not in first)
    evidence = {"expected": expected, "distinct": len(first), "examples": examples}
    return Finding(Code.MISSING, "error", message, evidence)


def never_shuffled(samples: Samples) -> Finding:
    message = (
        f"The samples came in the same order in all {samples.whole_epochs} epochs, and nothing "
        "shows a shuffle. That is right for validation. For training, shuffle anew in each epoch."
    )
    return Finding(Code.FROZEN_ORDER, "info", message, {"epochs": samples.whole_epochs})


def repeated_draws(samples: Samples) -> Finding | None:
    """Return a finding if workers, ranks or epochs draw the same random numbers for a field."""
    if not samples.has_ids or samples.whole_epochs < 2:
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
        evidence = {"field": name, "distinct": len(values)}
        return Finding(Code.REPEATED_AUGMENTATION, "warning", message, evidence)
    return None


def replayed_draws(samples: Samples, other: Samples | None) -> Finding | None:
    """Return a finding if content changes between launches, but never between epochs."""
    if not samples.are_known or not samples.content_repeats or not other or not other.are_known:
        return None
    if not samples.has_ids and other.scenario.seed == samples.scenario.seed:
        return None
    first, again = samples.contents(0), other.contents(0)
    shared = len(first.keys() & again.keys())
    unchanged = len(first.items() & again.items())
    if (samples.has_ids and shared < LEAST_DISTINCT) or unchanged > 0.6 * (shared or 1):
        return None
    message = (
        "Each sample has the same content in every epoch, but other content in another launch. So "
        "its random augmentation is cached, or seeded without the epoch: augment after the cache, "
        "with a new seed each epoch. If the data itself is made up at random, this is no fault."
    )
    evidence = {"epochs": samples.whole_epochs, "samples": len(first)}
    return Finding(Code.REPEATED_AUGMENTATION, "warning", message, evidence)
