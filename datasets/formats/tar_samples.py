"""Group a tar's members into samples as the WebDataset library does, unless that loses some."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from feedbench.datasets import fields

Members = dict[str, tuple[int, int]]  # Each suffix's offset and size.


class Grouped(NamedTuple):
    """`differences` has an example member for each way in which the library would differ."""

    samples: list[tuple[str, Members]]
    differences: dict[str, str]


FOLDED = (
    "Dots in names such as {} make the WebDataset library fold several samples into one. They "
    "are read apart here; rename them before training with it."
)
SCATTERED = (
    "The members of a sample, such as {}, are not next to each other, so the WebDataset library "
    "would split it. They are joined here; pack with tar --sort=name."
)
REPEATED = "{} comes twice in a row, which the WebDataset library refuses. Both are read here."


def grouped(members: Iterable[tuple[str, int, int]]) -> Grouped:
    """Return the samples that members make, given each one's name, offset and size."""
    samples: list[tuple[str, Members]] = []
    latest: dict[str, Members] = {}
    differences: dict[str, str] = {}
    before = None
    for name, *span in members:
        folder, slash, base = name.rpartition("/")
        stem, _, suffix = base.partition(".")
        if not (stem and suffix) or "__MACOSX" in folder:
            continue
        key, suffix = folder + slash + stem, suffix.lower()
        if key not in latest or suffix in latest[key]:
            if key == before:
                differences.setdefault(REPEATED, name)
            latest[key] = {}
            samples.append((key, latest[key]))
        elif key != before:
            differences.setdefault(SCATTERED, name)
        latest[key][suffix], before = (span[0], span[1]), key
    layouts = Counter(frozenset(own) for _, own in samples)
    apart = []
    for key, own in samples:
        parts = _unfolded(key, own, is_usual=layouts[frozenset(own)] > 1)
        if len(parts) > 1:
            differences.setdefault(FOLDED, f"{key}.{next(iter(own))}")
        apart += parts
    return Grouped(apart, differences)


def is_media(suffix: str) -> bool:
    return suffix == "npz" or fields.field_of(suffix) in fields.MEDIA


def _unfolded(key: str, members: Members, is_usual: bool) -> list[tuple[str, Members]]:
    """Split `cat.0.jpg` from `cat.1.jpg`, unless other samples show them to be two views."""
    if not any("." in suffix for suffix in members):
        return [(key, members)]
    parts: dict[str, Members] = {}
    for suffix, span in members.items():
        words = suffix.split(".")
        kept = 2 if len(words) > 1 and fields.is_alias(words[-2]) else 1  # As in `mask.png`.
        parts.setdefault(".".join([key, *words[:-kept]]), {})[".".join(words[-kept:])] = span
    each_has_media = all(any(map(is_media, part)) for part in parts.values())
    each_is_annotated = all(not all(map(is_media, part)) for part in parts.values())
    is_folded = each_has_media and (each_is_annotated or not is_usual)
    return list(parts.items()) if is_folded else [(key, members)]
