"""Print how often each of an adapter's patches is made, when everything listens twice over."""

import json
import sys
import tempfile
from collections import Counter
from importlib import import_module

from feedbench.frameworks import events, registry
from feedbench.frameworks.adapter import Patch, RankGroup
from feedbench.probes import draws, probe

made = Counter()
apply = Patch.apply


def apply_and_count(patch):
    def wrap(original):
        made[f"{patch.module}:{patch.attribute}"] += 1
        return patch.wrap(original)

    apply(patch._replace(wrap=wrap))


Patch.apply = apply_and_count
hears_all = type("HearsAll", (events.Listener,), dict.fromkeys(events._EVENTS, lambda *_: None))
adapter = registry.ADAPTERS[sys.argv[1]]
import_module(adapter.name)
with tempfile.TemporaryDirectory() as scratch:
    for _ in range(2):
        probes = probe.named("contents.Contents", "draws.FetchDraws", "streams.StreamSplits")
        probe.start([*probes, draws.PinnedDraws(1)], probe.Recorder(scratch))
        registry.listen(hears_all())
        adapter.prepare_group(RankGroup(0, 1, None, scratch, False))
print(json.dumps({name: count for name, count in made.items() if name.startswith(adapter.name)}))
