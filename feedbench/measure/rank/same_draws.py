"""Make a batch's random draws depend on its indices alone, whichever worker makes it.

Two launches then give the same samples, augmentation included, unless a setting has changed them.
Runs in a rank and its workers.
"""

import random
import sys
import zlib
from collections.abc import Callable
from typing import Any

from feedbench.measure.rank import draws
from feedbench.measure.rank.generators import Generators
from feedbench.system.logs import tolerate

_hooked: set[str] = set()


def hook_fetchers(fetches: int) -> None:
    """With `fetches` above 1, a generator that could not be found shows by having moved on."""

    def seeding(fetch: Callable[..., Any]) -> Callable[..., Any]:
        def seed_and_fetch(fetcher: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
            for _ in range(fetches):
                generators = Generators()
                generators.search(fetcher.dataset, fetcher.collate_fn)
                for name, generator in generators.by_name().items():
                    with tolerate(Exception):  # Such as SystemRandom.
                        _seed(generator, zlib.crc32(f"{name} {indices}".encode()))
                batch = fetch(fetcher, indices, *args, **kwargs)
            return batch

        return seed_and_fetch

    for name in {*draws.FETCHERS} & sys.modules.keys() - _hooked:
        _hooked.add(name)
        with tolerate(AttributeError):  # This is a private name.
            by_index = sys.modules[name]._MapDatasetFetcher
            by_index.fetch = seeding(by_index.fetch)


def start_worker(fetches: int, own: Callable[[int], None] | None, worker: int) -> None:
    hook_fetchers(fetches)
    if own:
        own(worker)


def _seed(generator: Any, seed: int) -> None:
    if hasattr(generator, "manual_seed"):
        generator.manual_seed(seed)
    elif isinstance(generator, random.Random) or hasattr(generator, "seed"):
        generator.seed(seed)
    else:
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
