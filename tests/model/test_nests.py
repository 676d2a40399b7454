"""Changing the arrays of a batch, however it is nested."""

from collections import namedtuple
from dataclasses import dataclass, field

import numpy as np
import pytest

from feedbench.model import nests

Pair = namedtuple("Pair", "image label")
ONES = np.ones(3)


@dataclass
class Record:
    image: object
    name: str


@dataclass(frozen=True, slots=True)
class FrozenRecord:
    image: object
    name: str


@dataclass
class Derived:
    image: object
    mask: object = field(init=False)

    def __post_init__(self):
        self.mask = self.image > 0


def named(batch):
    """Return the batch with each array's name in its place."""
    return nests.mapped(batch, lambda name, array: name)


def test_a_namedtuple_keeps_its_type_and_names_its_arrays_by_position():
    found = named(Pair(ONES, Pair(7, ONES)))
    assert found == ("0", (7, "1.1"))
    assert type(found) is type(found.label) is Pair


@pytest.mark.parametrize("kind", [Record, FrozenRecord])
def test_a_dataclass_is_copied_and_the_loaders_own_is_left_alone(kind):
    batch = kind(ONES, "cat")
    assert named(batch) == kind("image", "cat")
    assert batch.image is ONES


def test_a_field_that_a_dataclass_derives_is_changed_and_not_derived_again():
    assert vars(named(Derived(ONES))) == {"image": "image", "mask": "mask"}


def test_only_numeric_arrays_are_changed_at_any_depth():
    words = np.array(["a", "b"])
    found = named({"views": [Record(Pair(ONES, None), "cat")], "words": words})
    assert found["views"] == [Record(Pair("views.0.image.0", None), "cat")]
    assert found["words"] is words
