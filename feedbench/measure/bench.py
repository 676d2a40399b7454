"""Take a Scenario through staging, a launch and analysis, to its Result."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from feedbench.analysis.one_launch import launch_findings
from feedbench.analysis.training import training_findings
from feedbench.datasets import listing, storage
from feedbench.datasets.errors import BadFileError, DatasetError, cause
from feedbench.datasets.findings import bad_files, reader_findings
from feedbench.measure import evidence, leftovers
from feedbench.measure.launch import LaunchSpec, OnStandby
from feedbench.measure.launch_env import DEFAULT_ENV, ONE_HOST, Cluster, LaunchEnv
from feedbench.measure.launcher import Launcher, default_arguments, explicit_arguments
from feedbench.measure.protocol import Diagnostics, Rejected
from feedbench.measure.supervisor import disk
from feedbench.model.codes import Code
from feedbench.model.errors import UsageError
from feedbench.model.evidence import Evidence
from feedbench.model.findings import Finding, has_error
from feedbench.model.progress import OnProgress, Progress
from feedbench.model.result import Result, Storage
from feedbench.model.scenario import Scenario
from feedbench.pipelines.catalog import (
    DATA_NEEDS,
    WORKLOADS,
    missing_packages,
    package_of,
)
from feedbench.pipelines.sharding import Shard
from feedbench.system import nvml
from feedbench.system.scratch import Scratch

if TYPE_CHECKING:
    from feedbench.pipelines.staging import StagedData


class LoaderRejected(UsageError):
    """The code at `env` lacks the function, or the function cannot take its options."""

    def __init__(self, reason: str, env: LaunchEnv = DEFAULT_ENV) -> None:
        super().__init__(reason)
        self.env = env


class Bench:
    """Launches that share it share the indexing of their data.

    Default data is repeated until an epoch has `least_epoch_steps`.
    """

    def __init__(self, least_epoch_steps: int = 16, cluster: Cluster = ONE_HOST) -> None:
        self._cluster = cluster
        self._launch_numbers = count()
        self._least_epoch_steps = least_epoch_steps
        with _blamed_on_input(None):
            leftovers.clear_abandoned()
            self._scratch = Scratch()
        self._staged: dict[tuple[Any, ...], StagedData] = {}

    @property
    def scratch(self) -> Path:
        """A supervisor removes it if this process is killed."""
        return self._scratch.path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.remove()

    def measure(
        self,
        scenario: Scenario,
        on_progress: OnProgress,
        env: LaunchEnv = DEFAULT_ENV,
        on_standby: OnStandby | None = None,
    ) -> Result:
        found = self.examine(scenario, on_progress, env, None, on_standby)
        return replace(found.result, findings=found.result.findings + launch_findings(found))

    def examine(
        self,
        scenario: Scenario,
        on_progress: OnProgress,
        env: LaunchEnv,
        diagnostics: Diagnostics | None,
        on_standby: OnStandby | None = None,
    ) -> Evidence:
        if scenario.cold and not hasattr(os, "posix_fadvise"):
            raise UsageError("--cold needs posix_fadvise, which this system lacks")
        if scenario.device == "cuda" and 0 < (present := len(nvml.visible())) < scenario.gpus:
            raise UsageError(
                f"--gpus {scenario.gpus} is more than the {present} that this host shows"
            )
        scenario = replace(scenario, hosts=len(self._cluster.addresses))
        measure = self._measure_reader if scenario.reader else self._measure_loader
        with (
            _blamed_on_input(scenario.data),
            tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as scratch,
        ):
            cluster = self._cluster, self._launch_numbers
            launcher = Launcher(scratch, env, on_progress, on_standby, *cluster, diagnostics)
            found = evidence.collect(measure(scenario, launcher), scratch)
        result = found.result
        findings = [_explained(finding, env) for finding in result.findings]
        result = replace(result, findings=[*findings, *training_findings(result)])
        return dataclasses.replace(found, result=result)

    def stage_seconds(self, scenario: Scenario) -> dict[str, float]:
        """How long each stage of a reader's work takes. It needs OpenCV, which tf.data does not."""
        return (
            {} if missing_packages("cv2") else self._stage(scenario, lambda _: None).time_stages()
        )

    def _measure_loader(self, scenario: Scenario, launcher: Launcher) -> Result:
        if scenario.cold:
            if not scenario.data:
                raise UsageError("--cold evicts the files that --data names, so it needs --data")
            storage.evict(listing.walk(listing.expand(scenario.data)[0]))
        outcome = launcher.launch(launcher.spec(scenario, explicit_arguments(scenario), Storage()))
        if not isinstance(outcome, Rejected):
            return outcome
        if not outcome.needs_data or missing_packages(
            *DATA_NEEDS, *WORKLOADS[scenario.workload].needs
        ):
            raise LoaderRejected(outcome.reason, launcher.env)
        from feedbench.pipelines.staging import default_data

        data = default_data(scenario.workload, launcher.on_progress)
        return self._measure_loader(replace(scenario, data=data), launcher)

    def _measure_reader(self, scenario: Scenario, launcher: Launcher) -> Result:
        staged = self._stage(scenario, launcher.on_progress)
        arguments = default_arguments(scenario) | explicit_arguments(scenario)
        arguments |= staged.workload_settings
        step_samples = arguments["batch_size"] * scenario.all_gpus
        least = 0 if scenario.data else self._least_epoch_steps * step_samples
        samples = scenario.samples or max(len(staged.dataset), least)
        scenario = replace(scenario, data=staged.data, samples=samples)
        arguments |= {
            "data": f"{launcher.scratch}/index",
            "samples": samples,
            "workload": scenario.workload,
        }
        spec = launcher.spec(scenario, arguments, staged.storage, -(-samples // step_samples))
        findings = staged.findings + reader_findings(scenario)
        if has_error(findings):
            return _never_launched(spec, findings)
        # It refuses too few samples.
        Shard(samples, 0, scenario.world_size, arguments["batch_size"], 0)
        try:
            staged.lay_out(
                scenario, arguments, self._cluster.index * scenario.ranks, launcher.on_progress
            )
        except BadFileError as error:
            return _never_launched(spec, [bad_files([str(error)], skipped=False)])
        outcome = launcher.launch(spec)
        if isinstance(outcome, Rejected):
            raise UsageError(outcome.reason)
        causes = outcome.findings
        if causes and causes[0].code == Code.LOADER_ERROR and (bad := staged.find_bad_sample()):
            causes = [bad]
        return replace(outcome, findings=causes + findings)

    def _stage(self, scenario: Scenario, on_progress: OnProgress) -> "StagedData":
        # Not at the top: a user's own loader is measured without the packages that this needs.
        from feedbench.pipelines.staging import StagedData, default_data

        key = scenario.workload, scenario.data, scenario.skip_bad, scenario.settings.get("features")
        if key not in self._staged:
            data = scenario.data or default_data(scenario.workload, on_progress)
            on_progress(Progress("index"))
            self._staged[key] = StagedData(scenario, data, self.scratch)
        return self._staged[key]


@contextmanager
def _blamed_on_input(data: str | None) -> Iterator[None]:
    try:
        yield
    except DatasetError as error:
        raise UsageError(f"--data: {error}" if data else str(error)) from None
    except ModuleNotFoundError as error:  # Which ones a format needs shows only as it is read.
        package = package_of(str(error.name))
        raise UsageError(f"the data needs a package. Run: pip install {package}") from None
    except OSError as error:
        place = error.filename or tempfile.tempdir or "a temporary folder"
        advice = " Free some, or set TMPDIR to another disk." * disk.is_named_in(str(error))
        raise UsageError(f"cannot set up the run in {place}: {cause(error)}.{advice}") from None


def _explained(finding: Finding, env: LaunchEnv) -> Finding:
    if finding.code != Code.CPU_FALLBACK:
        return finding
    from feedbench.doctor.entry import explain_fallback

    if env.python:
        why = f"It said: {finding.evidence['error']}. Run `feedbench doctor` in that Python."
    else:
        why = explain_fallback(finding.evidence["framework"])
    return replace(finding, message=f"{finding.message} {why}")


def _never_launched(spec: LaunchSpec, findings: list[Finding]) -> Result:
    return Result(
        status="failed", scenario=spec.scenario, environment=spec.environment, findings=findings
    )
