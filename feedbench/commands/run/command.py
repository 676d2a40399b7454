"""Measure one loader on every host, and report on host 0."""

from feedbench.commands.run.entry import measure_for
from feedbench.commands.run.options import Options
from feedbench.measure.cluster.rendezvous import meet, require_one_host
from feedbench.measure.launch import Interrupted
from feedbench.measure.launcher import Launcher
from feedbench.measure.resolve import resolve
from feedbench.model.codes import Code
from feedbench.model.errors import RUN_FAILED
from feedbench.model.forecast import parse_host
from feedbench.model.progress import no_progress
from feedbench.model.result import Result
from feedbench.report import forecast, so_far, summary, terminal
from feedbench.report.outputs import Outputs


def main(options: Options) -> int:
    scenario = resolve(options.target, options.scenario)
    host = None if options.host is None else parse_host(options.host)
    if host:
        require_one_host("run --host")
    outputs = Outputs(json=options.json, html=options.html)
    with meet() as cluster:
        try:
            with (
                terminal.progress_display() as shown,
                so_far.saving(outputs, "run", shown) as saved,
                Launcher(cluster=cluster) as launcher,
            ):
                on_progress = no_progress if cluster.index else saved
                result = measure_for(host, launcher, scenario, on_progress)
        except Interrupted as interrupted:
            result = interrupted.result
    if cluster.index and not _host_0_may_be_gone(result):
        line = f"feedbench: host {cluster.index}: {result.status}; host 0 reports"
        terminal.console(stderr=True).print(terminal.plain(line))
    elif found := result.forecast:
        here = "measured here", summary.headline(result)
        outputs.deliver(result, forecast.headline(found), [*forecast.rows(found), here])
    else:
        outputs.deliver(result)
    return RUN_FAILED if result.status == "failed" else 0


def _host_0_may_be_gone(result: Result) -> bool:
    return any(
        each.code in (Code.INTERRUPTED, Code.SUPERVISOR_DIED)
        or (each.code == Code.HOST_LOST and each.evidence["host"] == 0)
        or not result.hosts  # It failed before the launch, so host 0 does not know why.
        for each in result.findings
    )
