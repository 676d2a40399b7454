"""Writes cases.json and the folder of photos. Every truth is by construction.

Usage: python tools/cases/write.py
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
CODES = (
    "leak cache-growth copy-on-write batch-growth allocator-retention descriptor-leak "
    "duplicates missing padding frozen-order repeated-augmentation bad-file "
    "out-of-memory shm-full worker-died hang uneven-ranks loader-error"
).split()


def case(
    target: str,
    expect: str,
    truth: str,
    *,
    allow: str = "",
    leak: int = 0,
    gpus: int = 1,
    epochs: int = 3,
    command: str = "diagnose",
    args: str = "",
) -> dict[str, Any]:
    """Every code is forbidden, unless it is expected or, being true too, allowed."""
    return {
        "target": target.replace(":", "_loaders.py:"),
        "command": command,
        "args": f"--gpus {gpus} --epochs {epochs} --step-time 0.003 {args}".split(),
        "expect": expect.split(),
        "forbid": [code for code in CODES if code not in f"{expect} {allow}".split()],
        **({"bytes_per_sample": leak} if leak else {}),
        "truth": truth,
    }


MEMORY = [
    case(
        "plain:audits_every_record",
        "leak",
        "A list gains a bytes object for each sample, 1,032 B in all, and is never cleared.",
        leak=1032,
    ),
    case(
        "torch:strdup_in_short_lived_workers",
        "leak",
        "Each sample leaves 1,024 B of malloc's in its worker: 7.8 MiB a worker, until the "
        "epoch ends and the worker with it.",
        leak=1024,
    ),
    case(
        "plain:rare_format_never_unmapped",
        "leak",
        "One sample in 40 leaves a written 200 KiB mapping, on both ranks: 5,120 B a sample.",
        leak=5120,
        gpus=2,
    ),
    case(
        "tf:python_hook_keeps_previews",
        "leak",
        "A numpy_function keeps 7,680 B of each sample, and about 250 B of array headers.",
        leak=7930,
    ),
    case(
        "torch:statistics_in_persistent_workers",
        "leak",
        "Three workers that outlive the epoch keep an array of 12,000 B for each sample, "
        "and about 150 B of header.",
        leak=12150,
        epochs=4,
    ),
    case(
        "paddle:tokenizer_leaks_in_workers",
        "leak",
        "Each sample leaves 20,000 B of malloc's in a DataLoader worker that lives one epoch.",
        leak=20000,
    ),
    case(
        "plain:memoises_in_a_dict",
        "cache-growth",
        "A dict keeps 23,040 B for each of 5,000 rows: 110 MiB in the first epoch, none after.",
    ),
    case(
        "torch:lru_cache_in_persistent_workers",
        "cache-growth",
        "Each of two workers caches 40,000 B for each row new to it. Growth halves every epoch, "
        "towards two copies of 114 MiB.",
        epochs=4,
    ),
    case(
        "tf:cache_cut_short_by_take",
        "cache-growth",
        "cache() takes 36,000 B for each of 5,000 rows, never sees their end, and is thrown away "
        "every epoch. It is freed to malloc, which may keep it.",
        allow="allocator-retention",
    ),
    case(
        "torch:captions_in_a_dict",
        "copy-on-write",
        "Forked workers count references to 1.56 million of their parent's strings, and so copy "
        "the pages. They keep nothing of their own.",
    ),
    case(
        "plain:videos_short_to_long",
        "batch-growth",
        "Batches grow from under 1 to 17 MiB in each epoch, and four are made ahead. Buckets keep "
        "their order, and only the samples in one are shuffled. Batches are freed to malloc, "
        "which may keep them.",
        allow="allocator-retention",
    ),
    case(
        "plain:never_closes_shards",
        "descriptor-leak",
        "One descriptor is left open for each shard: one in four batches, 60 an epoch.",
        epochs=4,
    ),
]

DATA = [
    case(
        "plain:ignores_its_rank",
        "duplicates",
        "Each of three ranks delivers all 900 file names, with noise of its own.",
        gpus=3,
    ),
    case(
        "plain:sharded_twice",
        "missing",
        "Two ranks deliver the same 900 of 1,800 ids every epoch, once each. One rank gives all.",
        gpus=2,
    ),
    case(
        "plain:wraps_to_even_ranks",
        "padding",
        "All 1,438 ids come, and two of them twice, so that four ranks get 360 each.",
        gpus=4,
    ),
    case(
        "tf:shuffled_only_once",
        "frozen-order",
        "All 1,400 ids come in one shuffled order every epoch, with fresh noise.",
    ),
    case(
        "plain:augmentation_forgets_the_epoch",
        "repeated-augmentation",
        "A sample's random gain depends on the seed and its id alone. The order is new each epoch.",
    ),
    case(
        "fast",
        "bad-file",
        "Of 13 photos, one is a web server's error page. The other 12 come once an epoch.",
        command="run",
        args="--data photos --skip-bad --batch-size 2",
    ),
]

FAILURES = [
    case(
        "torch:shard_truncated_under_its_map",
        "worker-died",
        "In the 56th batch a worker gets SIGBUS from a truncated file. torch blames shared "
        "memory, of which the loader holds a few kilobytes.",
    ),
    case(
        "torch:lock_held_across_fork",
        "hang",
        "In the 46th batch a worker waits for a lock that was held when it was forked.",
        command="run",
        args="--timeout 4",
    ),
    case(
        "plain:decompression_bomb",
        "out-of-memory",
        "Memory is flat for 70 batches. Then one sample holds 600 MiB for 3 s, past the limit.",
        args="--memory-limit 350MiB",
    ),
]

HEALTHY = [
    case(
        "torch:drops_the_last_batch",
        "",
        "drop_last leaves out 11 of 2,411 ids on purpose, others each epoch. None comes twice.",
        gpus=2,
    ),
    case(
        "torch:validation_in_file_order",
        "",
        "A validation set: ids 0 to 3,009 in order, with nothing random and a short last batch.",
        allow="frozen-order",
    ),
    case(
        "torch:spawned_workers",
        "",
        "A spawned worker imports torch before its first batch, and keeps nothing after it.",
    ),
    case(
        "plain:small_lru_cache",
        "",
        "An lru_cache of 48 tiles, 12 MiB, is full after two batches and never grows again.",
    ),
    case(
        "plain:mixes_with_recent_batches",
        "",
        "A deque of the last nine batches, 27 MiB, fills in the first nine of 200 steps of each "
        "epoch, and is dropped at its end.",
    ),
    case(
        "plain:token_budget",
        "",
        "All 3,000 ids come once, in shuffled batches of up to 4,000 tokens, whose sizes differ "
        "more than tenfold. Nothing is augmented.",
    ),
    case(
        "plain:named_samples",
        "",
        "Batches are lists of samples. Three ranks deliver 2,100 paths, alike at both ends, once.",
        gpus=3,
    ),
    case(
        "plain:shared_fields_without_ids",
        "",
        "No ids. All 2,560 inputs differ and have fresh noise, but all share a mask of ones, and "
        "there are only five target vectors.",
        gpus=2,
    ),
    case(
        "tf:interleaved_shards",
        "",
        "Twelve shuffled shards are interleaved behind a buffer of 64: all 3,000 ids once, in "
        "rising runs but a new order.",
    ),
    case(
        "paddle:decorated_reader",
        "",
        "shuffle and buffered hold a bounded number of small samples. All 3,600 ids come once, "
        "shuffled anew within blocks of 900.",
    ),
]


def write_photos(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number in range(12):
        path = folder / ("cat", "dog")[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(path)
    (folder / "dog" / "12.jpg").write_text("<html><body>404 Not Found</body></html>\n")


if __name__ == "__main__":
    write_photos(HERE / "photos")
    lines = ",\n".join(f"  {json.dumps(each)}" for each in MEMORY + DATA + FAILURES + HEALTHY)
    (HERE / "cases.json").write_text(f"[\n{lines}\n]\n")
