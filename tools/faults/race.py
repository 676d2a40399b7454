"""Start two runs on one empty cache, with and without a kill of the first.

Both generate the default data and decode it, and must leave one whole cache.
"""

import argparse
import time

from tools.faults.trial import CACHED, Home, Violation, home_with_photos


def run(_: argparse.Namespace) -> list[str]:
    with home_with_photos() as home:
        _share_an_empty_cache(home)
    return home.violations


def _share_an_empty_cache(home: Home) -> None:
    digests = set()
    for kills in (False, True):
        with home.trial("two runs on one empty cache") as trial:
            options = "--samples=256", "--steps=8", "--step-time=0.01"
            first = trial.start(CACHED, *options, name="first")
            while kills and first.poll() is None and not any(trial.cache.glob("*.partial/*")):
                time.sleep(0.01)
            second = trial.start(CACHED, *options)
            if kills:
                time.sleep(1)
                first.kill()
            endings = [trial.finish(first, "first"), trial.finish(second)]
            print(f"two runs on one empty cache: {endings}", flush=True)
            digests.add(trial.cache_digest())
            if endings != ["-9" if kills else "0 ok", "0 ok"] or len(digests) > 1:
                raise Violation(f"{endings}, and {len(digests)} different caches")
            trial.require_no_process()
