"""Documents of made-up words in JSONL shards, with a byte-level BPE tokenizer beside them.

Words follow Zipf's law and lengths a log-normal one, so that padding and packing both matter.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.datasets.codecs.tokens import BESIDE
from feedbench.datasets.generators.photos import SEED

COUNT = 4096
_SHARDS = 4
_WORDS, _WORDS_WITH_A_TOKEN = 30_000, 8_000
_MEDIAN_WORDS = 350
_SYLLABLES = [
    start + vowel
    for start in "b ch d f g h k l m n p r s st t th v w".split()
    for vowel in "a e i o u an er".split()
]
_SPACE = "Ġ"  # As a byte-level vocabulary spells it.


def generate(folder: Path, count: int = COUNT) -> None:
    rng = np.random.default_rng([SEED, 5])
    spelled = ("".join(rng.choice(_SYLLABLES, 1 + len(str(rank)) // 2)) for rank in range(_WORDS))
    words = np.array(list(dict.fromkeys(spelled)), object)
    shares = np.cumsum(1 / np.arange(1, len(words) + 1))
    for shard, indices in enumerate(np.array_split(np.arange(count), min(count, _SHARDS))):
        with (folder / f"train-{shard}.jsonl").open("w") as file:
            for index in indices.tolist():
                length = 1 + int(rng.lognormal(np.log(_MEDIAN_WORDS), 0.9))
                chosen = words[np.searchsorted(shares, rng.random(length) * shares[-1])]
                sentences = (
                    " ".join(chosen[at : at + 17]).capitalize() for at in range(0, length, 17)
                )
                file.write(json.dumps({"id": index, "text": ". ".join(sentences) + "."}) + "\n")
    (folder / BESIDE).write_text(json.dumps(_tokenizer(words[:_WORDS_WITH_A_TOKEN].tolist())))


def _tokenizer(words: list[str]) -> dict[str, Any]:
    """Spell each word from the left. Training would give other tokens in each library version."""
    pieces = [*map(chr, range(33, 127)), *map(chr, range(161, 173)), *map(chr, range(174, 324))]
    wholes = [*(_SPACE + word for word in words), *_SYLLABLES]
    merged = dict.fromkeys(whole[:end] for whole in wholes for end in range(2, len(whole) + 1))
    steps = {
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
        "type": "ByteLevel",
    }
    model = {
        "type": "BPE",
        "vocab": {piece: number for number, piece in enumerate([*pieces, *merged])},
        "merges": [f"{piece[:-1]} {piece[-1]}" for piece in merged],
    }
    return {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": steps,
        "decoder": steps,
        "model": model,
    }
