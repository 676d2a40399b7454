"""Hook a Python that the user's command has started, before the script's first line."""

import sys

from feedbench.measure.rank import frameworks, overrides, workers
from feedbench.measure.script import finders, handover, unseen
from feedbench.measure.stages import hooks
from feedbench.system.logs import log, tolerate


def start() -> None:
    log.propagate = False
    assignment = handover.own_assignment()
    workers.prepare(assignment)
    steps = unseen.UnseenTraining(assignment)
    use: finders.Use
    if trains := bool(assignment.diagnostics and assignment.diagnostics.trains):
        from feedbench.measure.script.training import Training

        use = Training(assignment, steps)
    else:
        from feedbench.measure.script.takeover import Takeover

        use = Takeover(assignment, steps)
    found = finders.Finders(assignment, use)
    changes = overrides.Overrides(assignment)

    def on_import(*_: object) -> None:
        found.hook_imported()
        steps.hook_imported()
        if trains:  # Otherwise a rank takes the loader over, and changes it then.
            changes.hook_imported()
        if trains or (assignment.diagnostics and assignment.diagnostics.profile):
            with tolerate(AttributeError):
                hooks.hook_paddle_readers(assignment.scratch)

    sys.meta_path.insert(0, frameworks.LateImports(on_import, unseen.MODULES))
    on_import()  # The user's own sitecustomize may have imported a framework.
    handover.note(assignment, "python")
