"""feedbench run"""

from typing import TYPE_CHECKING, Any

import typer

from feedbench.cli import common
from feedbench.model.codes import Code

if TYPE_CHECKING:
    from feedbench.model.result import Result


@common.with_shared_options
def run(
    target: common.Target, json: common.Json = None, html: common.Html = None, **shared: Any
) -> None:
    """Measure one loader: can it keep the GPUs busy, and how much memory does it take?"""
    from feedbench.measure.bench import Bench
    from feedbench.measure.cluster.rendezvous import meet
    from feedbench.measure.launch import Interrupted
    from feedbench.measure.resolve import resolve
    from feedbench.report import terminal

    scenario = resolve(target, common.scenario_options(shared))
    outputs = common.Outputs(json=json, html=html)
    with meet() as cluster:
        err = terminal.console(stderr=True)
        try:
            with terminal.progress_display(err) as shown, Bench(cluster=cluster) as bench:
                result = bench.measure(scenario, (lambda _: None) if cluster.index else shown)
        except Interrupted as interrupted:
            result = interrupted.result
    if cluster.index and not _host_0_may_be_gone(result):
        err.print(
            terminal.plain(f"feedbench: host {cluster.index}: {result.status}; host 0 reports")
        )
    else:
        common.deliver(result, outputs)
    if result.status == "failed":
        raise typer.Exit(common.RUN_FAILED)


def _host_0_may_be_gone(result: "Result") -> bool:
    return any(
        each.code in (Code.INTERRUPTED, Code.SUPERVISOR_DIED)
        or (each.code == Code.HOST_LOST and each.evidence["host"] == 0)
        or not result.hosts  # It failed before the launch, so host 0 does not know why.
        for each in result.findings
    )
