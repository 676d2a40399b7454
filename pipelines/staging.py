"""Get a reader's data ready in the command, before the ranks start, so that it is not measured."""

import importlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.datasets import cache, storage, survey
from feedbench.datasets.findings import bad_files, source_findings
from feedbench.model.findings import Finding
from feedbench.model.progress import OnProgress, Progress
from feedbench.model.result import Storage
from feedbench.model.scenario import Scenario
from feedbench.pipelines import prepare
from feedbench.pipelines.catalog import READERS, WORKLOADS
from feedbench.pipelines.sharding import Shard
from feedbench.pipelines.task import Task, workload_of

_TIMED_SAMPLES = 64
_SEARCH_S = 60.0


def default_data(workload: str, on_progress: OnProgress) -> str:
    def generate(folder: Path) -> None:
        on_progress(Progress("generate"))
        module = f"feedbench.datasets.generators.{WORKLOADS[workload].generator}"
        importlib.import_module(module).generate(folder)

    return str(cache.generated(f"{workload}-v{WORKLOADS[workload].version}", generate))


@dataclass
class StagedData:
    """A dataset that is indexed and checked once, and then laid out for any number of launches."""

    scenario: Scenario
    data: str
    scratch: Path

    def __post_init__(self) -> None:
        self._workload = workload_of(self.scenario.workload, self.scenario.settings)
        whole = prepare.open_for(self._workload, self.data, self.scratch)
        learned = vars(self._workload)  # A workload may take settings from its first sample.
        self.workload_settings = {key: value for key, value in learned.items() if value}
        self.dataset, bad = prepare.check(whole, self._workload, self.scenario.skip_bad)
        self.findings = bad + source_findings(whole.source)

    @cached_property
    def storage(self) -> Storage:
        source = self.dataset.source
        classes = len(source.classes) if source.classes else None
        return Storage(format=source.format, stored_samples=len(self.dataset), classes=classes)

    def lay_out(
        self,
        scenario: Scenario,
        arguments: dict[str, Any],
        first_rank: int,
        on_progress: OnProgress,
    ) -> None:
        """Save the index where `arguments` say, with whatever else the reader needs beside it."""
        # Making a Shard raises if there are too few samples for the ranks.
        Shard(arguments["samples"], 0, scenario.world_size, arguments["batch_size"], 0)
        in_order = arguments.get("order") == "sorted"
        dataset = prepare.choose(self.dataset, arguments["samples"], arguments["seed"], in_order)
        dataset.save(Path(arguments["data"]))
        ranks = range(first_rank, first_rank + scenario.ranks)
        tasks = (Task.staged(rank, scenario.world_size, arguments) for rank in ranks)
        copies = READERS[str(scenario.reader)].prepare(tasks, arguments, on_progress)
        if scenario.cold:
            storage.evict(chain(dataset.source.files_read(), map(bytes, copies)))

    def time_stages(self) -> dict[str, float]:
        workload, spent = self._workload, dict.fromkeys(("read", "decode", "augment", "batch"), 0.0)

        def timed(stage: str, work: Callable[..., Any], *arguments: Any) -> Any:
            began = time.perf_counter()
            made = work(*arguments)
            spent[stage] += time.perf_counter() - began
            return made

        rows = range(0, len(self.dataset), 1 + len(self.dataset) // _TIMED_SAMPLES)
        for row in rows:
            decoded = timed("decode", workload.decode, timed("read", self.dataset.apply, dict, row))
            sample = timed("augment", workload.augment, decoded, workload.random_draws(0, 0, row))
            timed("batch", workload.collate, [sample | {"id": row}], 1, np.empty)
            if not row and len(self.dataset) > 1:  # The first sample's time includes imports.
                spent.update(dict.fromkeys(spent, 0.0))
        return {stage: seconds / max(1, len(rows) - 1) for stage, seconds in spent.items()}

    def find_bad_sample(self) -> Finding | None:
        """Look for the sample that failed a reader: a framework's decoder does not name it."""
        deadline = time.monotonic() + _SEARCH_S
        outcomes = survey.each_sample(
            self.dataset, lambda sample: bool(self.dataset.apply(self._workload.decode, sample))
        )
        for outcome in takewhile(lambda _: time.monotonic() < deadline, outcomes):
            if isinstance(outcome, Exception):
                return bad_files([str(outcome)], skipped=False)
        return None
