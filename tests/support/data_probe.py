"""Print what the data checks say of loaders in `no_ids.py`, with their framework imported once.

Each rank is a fork that runs the real rank's loop, with no supervisor to pace it.
"""

import json
import multiprocessing
import sys
import tempfile
from importlib import import_module

from feedbench.commands.diagnose.data import DataDiagnosis
from feedbench.measure.diagnostics import Diagnostics
from feedbench.measure.protocol import Assignment
from feedbench.measure.rank.loader import LoaderFunction
from feedbench.measure.rank.steps import RankSteps
from feedbench.model.recording import Recording
from feedbench.model.records import Ending
from feedbench.model.result import Environment, Result
from feedbench.model.scenario import MOST_WORKERS, Scenario
from feedbench.probes.contents import Contents
from feedbench.probes.draws import FetchDraws, RankDraws
from feedbench.probes.probe import Recorder, recorded
from tests.support.loaders import no_ids


def run_rank(assignment):
    loader = LoaderFunction(getattr(no_ids, assignment.scenario.function), assignment)
    for _ in RankSteps(loader, assignment):
        pass


def launch(function, gpus, epochs, workers):
    overrides = None if workers is None else {MOST_WORKERS: workers}
    scenario = Scenario(
        target="", module="", function=function, gpus=gpus, epochs=epochs, overrides=overrides
    )
    diagnostics, ranks = Diagnostics((Contents(), FetchDraws(), RankDraws()), 0.0), range(gpus)
    with tempfile.TemporaryDirectory() as scratch:
        for rank in ranks:
            given = Assignment(
                scenario, rank, {}, {"batch_size": 8}, scratch, diagnostics=diagnostics
            )
            process = multiprocessing.get_context("fork").Process(target=run_rank, args=(given,))
            process.start()
            process.join()
            assert not process.exitcode
        Recorder(scratch).write(Ending(epochs))
        result = Result(status="ok", scenario=scenario, environment=Environment())
        return Recording(result, recorded(scratch))


def judge(function, gpus):
    first = launch(function, gpus, 2, None)
    single = launch(function, 1, 2, 0) if gpus > 1 or first.loader.workers else None
    diagnosis = DataDiagnosis(first, single)
    found = {each.code: f"{each.severity}: {each.message}" for each in diagnosis.findings()}
    return {"found": found, "gaps": diagnosis.gaps}


if __name__ == "__main__":
    import_module(sys.argv[1])
    print(json.dumps({name: judge(name, gpus) for name, gpus in json.loads(sys.argv[2]).items()}))
