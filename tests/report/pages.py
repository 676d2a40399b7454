"""The commands' pages, from a recorded Result and constructed figures."""

from msgspec.structs import replace

from feedbench.commands.compare import view as compare_view
from feedbench.commands.compare.ranking import assemble
from feedbench.commands.diagnose import view as diagnose_view
from feedbench.commands.profile import timeline
from feedbench.commands.watch import view as watch_view
from feedbench.commands.watch.record import Record
from feedbench.commands.watch.result import result_of
from feedbench.measure.supervisor.deaths import Death
from feedbench.model.findings import Finding
from feedbench.model.records import NEXT, TimedTask
from feedbench.model.result import Checked, Host, MemorySeries, ProcessSeries, Stage, StepSeries
from feedbench.model.units import MIB
from feedbench.report import html
from tests.support.results import changed

LONG_NAME = "workers=12,prefetch_factor=4,persistent_workers=true,name=<img src=x>"
STAGES = [Stage("RandomResizedCrop", "augmentations/geometric.py:124", "worker", 0.005, 0.0, 1.0)]


def memory(*mib):
    return MemorySeries([*range(len(mib))], [each * MIB for each in mib], processes=[1] * len(mib))


def compare():
    """Two targets of unequal speed, whose memory differs by under 1%."""

    def launch(speed, kib):
        sizes = {"peak_memory_bytes": kib << 10, "added_memory_bytes": kib << 10}
        return changed({"gpus": 1}, {"memory": memory(1, 1)}, capacity_samples_per_s=speed, **sizes)

    launches = {
        (LONG_NAME, 1): [launch(12_000 + 90 * n, 1400 + 4 * n) for n in range(3)],
        ("slow", 1): [launch(0.40 + 0.01 * n, 1396 + 4 * n) for n in range(3)],
    }
    return compare_view.page(assemble(launches))


def leaking():
    """A leak that reaches 595 MiB in the first launch, and 145 MiB in the one that is timed."""
    rank = ProcessSeries(7, "rank 0", [0, 10, 20], [mib * MIB for mib in (100, 350, 595)])
    steps = StepSeries([1, 2], ["steady"] * 2, [0, 0], [0.1, 0.1])
    series = {"memory": memory(140, 145, 145), "processes": [rank], "steps": steps}
    rates = {"samples_per_s": 900, "capacity_samples_per_s": 800}
    passed = "copy-on-write", "descriptors", "duplicates", "missing samples", "order", "speed"
    leak = "Memory in rank 0 grows by 73 KiB a sample. Find what keeps those objects."
    return replace(
        changed(series=series, peak_memory_bytes=595 * MIB, **rates),
        hosts=[Host(index=0, name="a", usable_cpus=2, peak_memory_bytes=145 * MIB)],
        stages=STAGES,
        findings=[Finding("leak", "error", leak)],
        checks=[
            *(Checked(name, "passed") for name in passed),
            Checked("mixing", "not-checked", "no field holds classes"),
            Checked("growth", "found", "leak"),
        ],
    )


def diagnose():
    return diagnose_view.page(leaking())


def killed(worker=False):
    """The Result and the Record of a job that SIGKILL ended, or ended a worker of."""
    death = Death(3.0, 41, "python", -9, oom_kill=None)
    record = Record(3.0, memory(90, 100, 100), 100 * MIB, end=death)
    if worker:
        record.worker_deaths.append(death)
        record.end = Death(3.0, 40, "python", 1)
    recorded = changed()
    return result_of(record, recorded.scenario, recorded.environment, final=True), record


def watch():
    return watch_view.page(*killed())


def profile():
    tasks = [TimedTask(NEXT, 1, 1, step, step + 0.5, 8, []) for step in range(30)]
    return html.result_page(replace(changed(), stages=STAGES), "", (), [timeline.chart(tasks)])
