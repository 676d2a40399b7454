"""Turn a Scenario into the LaunchSpec of one launch, on this host as it is now."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from feedbench.measure.launch import LaunchSpec, OnStandby, launch
from feedbench.measure.launch_env import Cluster, LaunchEnv
from feedbench.measure.protocol import Diagnostics, Rejected
from feedbench.model.progress import OnProgress
from feedbench.model.result import Result, Storage
from feedbench.model.scenario import Scenario
from feedbench.pipelines.catalog import LOADER_OPTIONS, WORKLOADS
from feedbench.system import host


@dataclasses.dataclass(frozen=True)
class Launcher:
    scratch: str
    env: LaunchEnv
    on_progress: OnProgress
    on_standby: OnStandby | None
    cluster: Cluster
    numbers: Iterator[int]
    diagnostics: Diagnostics | None

    def spec(
        self,
        scenario: Scenario,
        explicit: dict[str, Any],
        stored: Storage,
        epoch_steps: int | None = None,
    ) -> LaunchSpec:
        workload = WORKLOADS[scenario.workload]
        stored = replace(stored, file_system=scenario.data and host.file_system(scenario.data))
        environment = replace(host.describe(), storage=stored)
        if other := self.env.python:
            environment = replace(environment, python=other.version, packages=other.packages)
        return LaunchSpec(
            scenario,
            environment,
            explicit,
            default_arguments(scenario),
            (workload.batch_size, workload.step_time, workload.step_source),
            self.scratch,
            epoch_steps,
            self.env,
            dataclasses.replace(self.cluster, launch=next(self.numbers)),
            self.diagnostics,
        )

    def launch(self, spec: LaunchSpec) -> Result | Rejected:
        return launch(spec, self.on_progress, self.on_standby)


def default_arguments(scenario: Scenario) -> dict[str, Any]:
    workers = host.default_workers(scenario.ranks, scenario.gpus // scenario.ranks)
    return {"batch_size": WORKLOADS[scenario.workload].batch_size, "workers": workers, "seed": 0}


def explicit_arguments(scenario: Scenario) -> dict[str, Any]:
    common = {name: getattr(scenario, name) for name in LOADER_OPTIONS}
    return {name: value for name, value in common.items() if value is not None} | scenario.settings
