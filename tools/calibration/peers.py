"""`fast` against other libraries' loaders on `text` and `video`, each row from one `compare`."""

import os
from pathlib import Path

import feedbench
from feedbench.model.files.comparison import Estimate
from feedbench.pipelines.catalog import WORKLOADS, is_installed
from feedbench.pipelines.staging import default_data
from feedbench.report.numbers import with_interval
from tools.calibration.common import Options, Rows, judged, succeeded

COLUMNS = ("Workload", "Peer", "Its samples/s", "`fast`'s", "`fast` over the peer")
_LOADERS = Path(__file__).with_name("peer_loaders.py")
_STEPS = {"text": 100, "video": 8}
_RATE = "capacity_samples_per_s"


def rows(options: Options) -> Rows:
    os.environ["HF_HUB_OFFLINE"] = "1"
    cores = len(os.sched_getaffinity(0))
    decoders = ["pyav", "torchcodec"] if is_installed("torchcodec") else ["pyav"]
    groups = [("text", "fast", [f"streaming:workers={count}" for count in (0, cores)])]
    for order in ("shuffled", "sequential"):
        groups.append(
            (
                "video",
                f"fast:order={order}",
                [f"clips:decoder={each},order={order}" for each in decoders],
            )
        )
    for workload, own, peers in groups:
        if not options.wants([workload, own]):
            continue
        targets = [f"{_LOADERS}:{peer}" for peer in peers]
        data, size = default_data(workload, lambda _: None), WORKLOADS[workload].batch_size
        work = {"batch_size": size, "steps": _STEPS[workload], "step_time": 0, "rounds": 5}
        found = feedbench.compare(own, *targets, workload=workload, data=data, **work)
        for result in found.results:
            succeeded(result)
        rates = {row.target: f"{row.metrics[_RATE].value:,.0f}" for row in found.ranking}
        ratios = {each.target: each for each in found.comparisons if each.metric == _RATE}
        for peer, target in zip(peers, targets, strict=True):
            ratio = ratios[target]
            assert ratio.ratio and ratio.low and ratio.high
            lead = Estimate(1 / ratio.ratio, 1 / ratio.high, 1 / ratio.low)
            yield (
                workload,
                f"`{peer}`",
                rates[target],
                rates[own],
                judged(with_interval(lead, decimals=2), lead.value >= 1),
            )
