"""Find samples that an epoch delivered more than once."""

from typing import Literal

from feedbench.analysis.samples import Samples
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.units import counted

_NATURAL_TWINS = 0.05  # Real datasets hold a few samples of equal content.


def repeats(samples: Samples, severity: Literal["warning", "error"]) -> Finding | None:
    """Return a `duplicates` finding, or `padding` if the repeats only fill the last batches."""
    if not samples.are_known:
        return None
    extras = [counts.total() - len(counts) for counts in samples.counts]
    epoch = extras.index(max(extras))
    counts, ranks, scenario = samples.counts[epoch], samples.epochs[epoch], samples.scenario
    delivered, extra = counts.total(), extras[epoch]
    if not extra:
        return None
    twice = samples.examples(one for one, count in counts.items() if count > 1)
    evidence = {"epoch": epoch, "delivered": delivered, "distinct": len(counts), "examples": twice}
    last = scenario.gpus // scenario.ranks
    before = [one for rank in ranks for each in rank[:-last] for one in samples.of(each)]
    if len(set(before)) == len(before) and extra < len(counts) / 2 and epoch < samples.whole_epochs:
        message = (
            f"{counted(extra, 'sample')} of {delivered:,} came again in the last step, to even out "
            "the ranks or the batch. That is harmless in training, but skews an evaluation: drop "
            "the repeats there."
        )
        return Finding(Code.PADDING, "info", message, evidence)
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
    return Finding(Code.DUPLICATES, "warning" if unsharded else severity, message, evidence)
