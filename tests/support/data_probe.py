"""Print what the data checks say of loaders in `no_ids.py`, with their framework imported once.

Each rank is a fork that runs the real rank's loop, with no supervisor to pace it.
"""

import json
import multiprocessing
import sys
import tempfile
from importlib import import_module

from feedbench.commands.diagnose.data import DataDiagnosis
from feedbench.measure.protocol import Assignment, Diagnostics
from feedbench.measure.rank import declared, delivery_log, draws
from feedbench.measure.rank.loader import Loader
from feedbench.measure.rank.main import Rank
from feedbench.model.evidence import Evidence
from feedbench.model.result import Environment, Result
from feedbench.model.scenario import Scenario
from tests.support.loaders import no_ids


def run_rank(assignment):
    loader = Loader(getattr(no_ids, assignment.scenario.function), assignment)
    loader.data_loaders.hook_imported()
    for _ in Rank(None, assignment)._steps(loader):
        pass


def launch(function, gpus, epochs, workers):
    scenario = Scenario(target="", module="", function=function, gpus=gpus, epochs=epochs)
    diagnostics, ranks = Diagnostics(0.0, workers=workers), range(gpus)
    with tempfile.TemporaryDirectory() as scratch:
        for rank in ranks:
            given = Assignment(
                scenario, rank, {}, {"batch_size": 8}, scratch, diagnostics=diagnostics
            )
            process = multiprocessing.get_context("fork").Process(target=run_rank, args=(given,))
            process.start()
            process.join()
            assert not process.exitcode
        return Evidence(
            Result(status="ok", scenario=scenario, environment=Environment()),
            [delivery_log.read(scratch, rank) for rank in ranks],
            whole_epochs=epochs,
            declared=declared.read(scratch),
            draws=[draws.read(scratch, rank) for rank in ranks],
        )


def judge(function, gpus):
    first = launch(function, gpus, 2, None)
    single = launch(function, 1, 2, 0) if gpus > 1 or first.declared.workers else None
    diagnosis = DataDiagnosis(first, single)
    found = {each.code: f"{each.severity}: {each.message}" for each in diagnosis.findings()}
    return {"found": found, "gaps": diagnosis.gaps}


if __name__ == "__main__":
    import_module(sys.argv[1])
    print(json.dumps({name: judge(name, gpus) for name, gpus in json.loads(sys.argv[2]).items()}))
