"""Make the brief launches behind a forecast for another host."""

from dataclasses import replace

from feedbench.analysis import forecast
from feedbench.analysis.costs import Costs, Point, can_fit
from feedbench.experiment.knobs import Knobs, cautious
from feedbench.measure.launcher import Launcher
from feedbench.measure.spec import DEFAULT_ENV, LaunchEnv
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.forecast import Forecast, PlannedHost
from feedbench.model.progress import OnProgress, labelled
from feedbench.model.recording import Recording
from feedbench.model.scenario import Scenario
from feedbench.model.units import counted

_MORE_WORKERS = 4  # Enough to tell a worker's memory from the noise.


def size_host(
    launcher: Launcher,
    scenario: Scenario,
    host: PlannedHost,
    on_progress: OnProgress,
    env: LaunchEnv = DEFAULT_ENV,
) -> Forecast | Finding:
    """Return the forecast for the scenario's GPUs, from one GPU here, or why there is none.

    One worker shows the pace, and a few show the memory. With none, reads from pipes between
    processes are not mistaken for reads of the data.
    """

    def launch(trial: Scenario, name: str) -> Recording:
        with launcher.start(trial, labelled(on_progress, f"forecast, {name}"), env) as started:
            return started.finish()

    kept = dict(scenario.overrides or {})
    kept.pop("num_workers", None)
    alone = replace(scenario, gpus=1, steps=None, epochs=None)
    careful = cautious(alone)
    first = launch(replace(careful, overrides=kept | (careful.overrides or {})), "first launch")
    if not can_fit(first.result) or not first.result.scenario.step_time:
        causes = [each.message for each in first.result.findings if each.severity == "error"]
        why = causes[0] if causes else "It needs a step time, a capacity and Linux's /proc."
        return Finding(Code.NOT_CHECKED, "warning", f"No forecast could be made. {why}")
    knobs, limit = Knobs.of(alone, first), first.result.scenario.memory_limit or 0
    points = [Point(knobs.workers_in(knobs.of_cautious()), first.result)]
    for wanted in (1, _MORE_WORKERS, 0) if knobs.workers else ():
        workers = min(wanted, Costs.of(points).workers_that_fit(1, limit))
        if workers not in (each.workers for each in points):
            trial, _ = knobs.launch_of(knobs.changed(kept, {knobs.workers: workers}))
            result = launch(trial, counted(workers, "worker")).result
            if can_fit(result):
                points.append(Point(workers, result))
    return forecast.forecast(Costs.of(points, first.loader.batches), scenario.gpus, host)
