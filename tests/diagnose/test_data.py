"""The data checks, on constructed deliveries."""

import random

import numpy as np
import pytest

from feedbench.analysis import duplicates, shuffling
from feedbench.analysis.samples import Samples
from feedbench.commands.diagnose import augmentation, coverage, mixing
from feedbench.model.records import Delivery
from feedbench.model.result import Environment, Result
from feedbench.model.scenario import Scenario
from tests.support.recordings import recording

BATCH = 8


def delivered(share, ranks=2, epochs=3, noise=None, seed=0):
    """`share(epoch, rank)` gives ids, and `noise(epoch, rank, place, id)` a field's value."""
    noise = noise or (lambda epoch, rank, place, one: hash((epoch, one)))
    noted = [[] for _ in range(ranks)]
    for rank, epoch in np.ndindex(ranks, epochs):
        ids = list(share(epoch, rank))
        values = [noise(epoch, rank, place, one) for place, one in enumerate(ids)]
        for at in range(0, len(ids), BATCH):
            own = ids[at : at + BATCH]
            noted[rank].append(
                Delivery(epoch, len(own), own, 0, {"x": values[at : at + BATCH]}, ["x"])
            )
    scenario = Scenario(target="", module="", function="", gpus=ranks, batch_size=BATCH, seed=seed)
    result = Result(status="ok", scenario=scenario, environment=Environment())
    return Samples(recording(result, *noted, whole_epochs=epochs))


def shuffled(count, seed):
    return random.Random(seed).sample(range(count), count)


def codes(found, alone):
    frozen = shuffling.order_repeats(found) and shuffling.looks_shuffled(found, alone)
    findings = [
        duplicates.repeats(found, "error"),
        coverage.missing(found, alone),
        augmentation.repeated_values(found) or augmentation.fixed_at_launch(found, alone),
    ]
    return {each.code for each in findings if each} | ({"frozen-order"} if frozen else set())


@pytest.mark.parametrize(
    ("share", "expected"),
    [
        (lambda epoch, rank: shuffled(301, epoch)[:300][rank::2], set()),
        (lambda epoch, rank: shuffled(301, epoch)[:288][rank::2], set()),
        (lambda epoch, rank: range(rank, 300, 2), set()),
        (lambda epoch, rank: (shuffled(301, epoch) * 2)[:302][rank::2], {"padding"}),
        (lambda epoch, rank: (shuffled(301, epoch) * 2)[:304][rank::2], {"padding"}),
        (lambda epoch, rank: [one % 301 for one in shuffled(302, epoch)][rank::2], {"padding"}),
        (lambda epoch, rank: shuffled(301, epoch), {"duplicates"}),
        (lambda epoch, rank: shuffled(301, 2 * epoch + rank)[:150], {"duplicates", "missing"}),
        (lambda epoch, rank: shuffled(301, epoch)[rank::4][:75], {"missing"}),
        (lambda epoch, rank: shuffled(301, 0)[:300][rank::2], {"frozen-order"}),
    ],
    ids="even drop_last in_order pad pad_batch pad_early unsharded shard_late half frozen".split(),
)
def test_which_samples_came(share, expected):
    alone = delivered(lambda epoch, rank: range(301), ranks=1, epochs=1, seed=1)
    assert codes(delivered(share), alone) == expected


@pytest.mark.parametrize(
    ("noise", "other_launch", "repeats"),
    [
        (lambda epoch, rank, place, one: hash((epoch, place)), 0, True),
        (lambda epoch, rank, place, one: hash((rank, place)), 0, True),
        (lambda epoch, rank, place, one: one, 1000, True),
        (lambda epoch, rank, place, one: one, 0, False),
        (lambda epoch, rank, place, one: one // 5, 0, False),
    ],
    ids=["ranks", "epochs", "cached", "no augmentation", "five captions an image"],
)
def test_repeated_augmentation(noise, other_launch, repeats):
    found = delivered(lambda epoch, rank: shuffled(320, epoch)[rank::2], noise=noise)
    alone = delivered(lambda *_: range(320), 1, 1, lambda *at: noise(*at) + other_launch, seed=1)
    assert codes(found, alone) == ({"repeated-augmentation"} if repeats else set())


def of_labels(batches, name="1", size=lambda batch: 100):
    noted = [Delivery(0, len(each), None, size(each), {name: each}, []) for each in batches]
    scenario = Scenario(target="", module="", function="")
    result = Result(status="ok", scenario=scenario, environment=Environment())
    return Samples(recording(result, noted, whole_epochs=1))


def through_buffer(labels, size, seed):
    chance, buffer, out = random.Random(seed), [], []
    for label in labels:
        buffer.append(label)
        if len(buffer) == size:
            out.append(buffer.pop(chance.randrange(size)))
    out += chance.sample(buffer, len(buffer))
    return [out[at : at + 16] for at in range(0, len(out), 16)]


@pytest.mark.parametrize("classes", [2, 10, 100])
@pytest.mark.parametrize(("buffer", "weak"), [(16, True), (1600, False)])
def test_a_small_buffer_over_sorted_classes_is_a_weak_shuffle(classes, buffer, weak):
    for seed in range(10):
        batches = through_buffer([at * classes // 1600 for at in range(1600)], buffer, seed)
        assert bool(mixing.weak_shuffle(mixing.measure(of_labels(batches)))) == weak


def test_batches_that_are_alike_on_purpose_are_not_judged():
    buckets = [[10 + at % 9] * 16 for at in range(90)]
    assert mixing.measure(of_labels(buckets)).found == 1
    assert not mixing.measure(of_labels(buckets, name="lengths"))
    assert not mixing.measure(of_labels(buckets, size=sum))
    four_of_each = [4 * random.Random(at).sample(range(40), 4) for at in range(90)]
    assert not mixing.measure(of_labels(four_of_each))


def test_a_well_mixed_field_does_not_hide_the_labels():
    fields = [{"1": shuffled(40, at)[:16], "2": [at // 45] * 16} for at in range(90)]
    samples = of_labels([each["2"] for each in fields])
    for delivery, both in zip(samples.epochs[0][0], fields, strict=True):
        delivery.digests.update(both)
    assert mixing.weak_shuffle(mixing.measure(samples)).evidence["field"] == "2"
