"""Tell a dataset's splits by the names of its folders or files, and choose the one to read."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from feedbench.datasets.errors import DatasetError
from feedbench.datasets.index.found import Found
from feedbench.datasets.packed import pack
from feedbench.datasets.source import ALL_SPLITS, Split

_SPELLINGS = {
    "trainval": "trainval train_val train-val",
    "train_extra": "train_extra train-extra",
    "train": "training train",
    "test": "test-dev testing test",
    "eval": "evaluation eval",
    "val": "validation valid val dev",
}
_USUAL_NAMES = {word: name for name, words in _SPELLINGS.items() for word in words.split()}
# No letter may touch the word, as in `invalid`, but for a few endings, as in `trainset`.
WORD = re.compile(rf"(?i)(?<![a-z])({'|'.join(_USUAL_NAMES)})(?=annot|set|data|images|[^a-z]|$)")
_OTHER_SPLIT = re.compile(r"(?i)(un(label+ed|sup\w*)|hold[_-]?out|extra|samples?|pred\w*)")
_MAY_BE_A_FOLDER = re.compile(rb"(?i)(train|val|dev|test)[^/]*/")
# A file of these kinds is one sample, and its own name says nothing: it may be `train_01.jpg`.
_SINGLE_SAMPLES = ("image", "audio", "video", "xml")
_LEVELS = 3  # As deep as `VOCdevkit/images/train`.


def usual_name(word: str) -> str:
    """Return `val` for `validation` and so on, and any other word as it is."""
    return _USUAL_NAMES.get(word.strip().lower(), word)


def is_split(word: str) -> bool:
    return word.strip().lower() in _USUAL_NAMES


def choose(names: Collection[str], found: Found) -> Split:
    """Return the split that was asked for, or the usual one for training or evaluating."""
    if found.hints.split is None:
        unusual = sorted(name for name in names if not is_split(name))
        preferred = ["train", "trainval", *unusual, "val", "eval", "test"]
        if found.hints.evaluates:
            preferred = ["val", "eval", "test", "train", "trainval"]
        name = next((each for each in preferred if each in names), ALL_SPLITS)
    elif (name := usual_name(found.hints.split)) not in (*names, ALL_SPLITS):
        raise DatasetError(
            f"{found.data} has no split {found.hints.split!r}. It has {', '.join(sorted(names))}."
        )
    return Split(name, [] if name == ALL_SPLITS else sorted({*names} - {name}))


class Layout(NamedTuple):
    """Where a dataset's paths name its splits: in their part at index `level`.

    `is_above_classes` says that the splits are folders side by side, and not one in each class.
    With `rest_is_train`, the parts that name no split are the training data.
    """

    level: int
    names: set[str]
    is_above_classes: bool = False
    rest_is_train: bool = False

    def part_of(self, path: str) -> str:
        parts = path.split("/")
        return parts[self.level] if len(parts) > self.level else ""

    def split_of(self, path: str) -> str | None:
        part = self.part_of(path)
        if self.rest_is_train:
            return _word_in(part) or "train"
        return _split_named_by(part) if part else None


def narrowed(found: Found, kind: str) -> tuple[Found, Split | None, Layout | None]:
    """Return `found` with only the chosen split's files of that kind, if they are in splits."""
    names = found.files[kind]
    if kind not in _SINGLE_SAMPLES:
        layout = of_files([*map(os.fsdecode, names)])
    elif _MAY_BE_A_FOLDER.search(names.text.data):  # A shortcut, for a million files.
        layout = _of_folders({os.fsdecode(name.rpartition(b"/")[0]) for name in names} - {""})
    else:
        layout = None
    if not layout:
        return found, None, None
    places = [name.rpartition(b"/")[0] if kind in _SINGLE_SAMPLES else name for name in names]
    split_by_place = {place: layout.split_of(os.fsdecode(place)) for place in set(places)}
    if (asked := found.hints.split) and usual_name(asked) not in (*layout.names, ALL_SPLITS):
        # It may be one folder of a split, as LibriSpeech's `dev-clean` is.
        for place in split_by_place:
            if layout.part_of(os.fsdecode(place)) == asked:
                split_by_place[place] = asked
    split = choose({name for name in split_by_place.values() if name}, found)
    kept = {place for place, name in split_by_place.items() if split.holds(name)}
    own = pack(name for name, place in zip(names, places, strict=True) if place in kept)
    return found.with_files(kind, own), split, layout


def of_files(paths: Collection[str]) -> Layout | None:
    """Return the layout of containers or annotations."""
    for level in range(_LEVELS):
        parts = {part for _, part in _parts_at(paths, level)}
        words = {word for part in parts if (word := _word_in(part))}
        has_training = bool(words & {"train", "trainval"})
        # A folder such as `test_tube` may be a class, and a file such as `test_batch.bin` is not.
        is_held_out = any(is_split(part) or ("." in part and _word_in(part)) for part in parts)
        if not has_training and is_held_out and not all(map(_word_in, parts)):
            return Layout(level, {"train", *words}, rest_is_train=True)
        if len(words) > 1:
            return Layout(level, {*map(_split_named_by, parts)})
    return None


def _of_folders(folders: set[str]) -> Layout | None:
    """Return the layout of media, among whose classes may be `train` or `test_tube`."""
    tops = {folder.partition("/")[0] for folder in folders}
    named = [top for top in tops if not _OTHER_SPLIT.fullmatch(top)]
    only = named[0] if len(named) == 1 else ""
    if is_split(only) and any(folder.startswith(f"{only}/") for folder in folders):
        return Layout(0, {*map(usual_name, tops)}, True)
    for level in range(_LEVELS):
        if any(folder.count("/") < level for folder in folders):
            break
        places = set(_parts_at(folders, level))
        # Splits lie side by side, and are named alike but for the word, as `seg_train` is.
        alike = defaultdict(set)
        for parent, part in places:
            alike[parent, WORD.sub("", part.lower())].add(_word_in(part))
        are_all_splits = all(_word_in(part) for _, part in places)
        # Beside a folder such as `extra`, only classes inside it show `train` to be a split.
        holds_classes = any(
            _word_in(parent.rpartition("/")[2]) == "train"
            for parent, _ in _parts_at(folders, level + 1)
        )
        has_pair = any(len(words - {None}) > 1 for words in alike.values())
        if has_pair and (are_all_splits or holds_classes):
            names = {_split_named_by(part) for _, part in places}
            return Layout(level, names, len({parent for parent, _ in places}) == 1)
    return None


def _parts_at(paths: Iterable[str], level: int) -> Iterable[tuple[str, str]]:
    """Yield each path's parent folder and part at that level."""
    for parts in (path.split("/") for path in paths):
        if len(parts) > level:
            yield "/".join(parts[:level]), parts[level]


def _word_in(part: str) -> str | None:
    words = WORD.findall(part)
    return usual_name(words[-1]) if words else None


def _split_named_by(part: str) -> str:
    """Return `train` for `train2017`, and `extra` for `extra-00000-of-00002.parquet`."""
    return _word_in(part) or re.split(r"[-_]\d|\.", part)[0]
