"""Turn a Scenario into the Job of one launch, on this host as it is now."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from feedbench.measure.launch import Job, OnStandby, launch
from feedbench.measure.launch_env import Membership, Site
from feedbench.measure.protocol import Rejected, Scrutiny
from feedbench.model.progress import OnProgress
from feedbench.model.result import Result, Storage
from feedbench.model.scenario import Scenario
from feedbench.pipelines.catalog import LOADER_OPTIONS, WORKLOADS
from feedbench.system import host


@dataclasses.dataclass(frozen=True)
class Launcher:
    scratch: str
    site: Site
    on_progress: OnProgress
    on_standby: OnStandby | None
    membership: Membership
    numbers: Iterator[int]
    scrutiny: Scrutiny | None

    def job(
        self,
        scenario: Scenario,
        explicit: dict[str, Any],
        stored: Storage,
        epoch_steps: int | None = None,
    ) -> Job:
        workload = WORKLOADS[scenario.workload]
        stored = replace(stored, file_system=scenario.data and host.file_system(scenario.data))
        environment = replace(host.describe(), storage=stored)
        if other := self.site.python:
            environment = replace(environment, python=other.version, packages=other.packages)
        return Job(
            scenario,
            environment,
            explicit,
            default_arguments(scenario),
            (workload.batch_size, workload.step_time, workload.step_source),
            self.scratch,
            epoch_steps,
            self.site,
            dataclasses.replace(self.membership, launch=next(self.numbers)),
            self.scrutiny,
        )

    def launch(self, job: Job) -> Result | Rejected:
        return launch(job, self.on_progress, self.on_standby)


def default_arguments(scenario: Scenario) -> dict[str, Any]:
    workers = host.default_workers(scenario.ranks, scenario.gpus // scenario.ranks)
    return {"batch_size": WORKLOADS[scenario.workload].batch_size, "workers": workers, "seed": 0}


def explicit_arguments(scenario: Scenario) -> dict[str, Any]:
    common = {name: getattr(scenario, name) for name in LOADER_OPTIONS}
    return {name: value for name, value in common.items() if value is not None} | scenario.settings
