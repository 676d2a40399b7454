"""Launch a commit and the working tree in pairs until the verdict is clear. Runs in the command."""

import random
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

from feedbench.check import gates, pairs
from feedbench.check.gates import Pair
from feedbench.check.options import Options
from feedbench.check.outcome import Check
from feedbench.measure import other_commit
from feedbench.measure.launch import Launch, LoaderRejected
from feedbench.measure.launcher import Launcher
from feedbench.measure.other_commit import CommitLacksLoader
from feedbench.measure.resolve import FIXED_STEPS, resolve, with_fixed_work
from feedbench.measure.spec import DEFAULT_ENV
from feedbench.measure.turns import can_take_turns
from feedbench.model.codes import Code
from feedbench.model.errors import UsageError
from feedbench.model.findings import INTERRUPTED, Finding, has_error
from feedbench.model.progress import OnProgress, Progress, labelled
from feedbench.model.result import Result
from feedbench.model.stored import SaveSoFar
from feedbench.run.entry import result_of
from feedbench.system.git import Repository

WORKING_TREE = "working tree"
_DEFAULT_S = 80.0
_DEFAULT_PAIRS = 4  # However long they take: fewer can seldom decide.
_NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}  # Keep .pyc files out of the working tree.


class Checker:
    """One check. Creating it validates the options and finds the base; `run` makes the launches."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._scenario = with_fixed_work(resolve(options.target, options.scenario))
        self._limits = dict.fromkeys(gates.METRICS, options.max_slowdown)
        self._limits[gates.MEMORY] = options.max_memory
        self._repository = repository = Repository.around(Path.cwd())
        if not (commit := repository.commit(options.base)):
            fetch = " This clone is shallow: run git fetch --unshallow." * repository.is_shallow
            raise UsageError(f"--base {options.base} names no commit in {repository.root}.{fetch}")
        self._commit = commit
        self._pairs: list[Pair] = []
        self._results: list[tuple[str, Result]] = []

    def run(self, on_progress: OnProgress, save: SaveSoFar) -> Check:
        base, findings = self._options.base, []
        with Launcher(least_epoch_steps=FIXED_STEPS[0]) as self._launcher:
            self._checkout = self._launcher.scratch.path / "base" / self._repository.root.name
            try:
                findings += self._launch_pairs(on_progress, save)
            except CommitLacksLoader as lack:
                commit = self._commit[:8]
                message = f"{base} ({commit}) {lack}, so there is nothing to compare with."
                findings.append(Finding(Code.NO_BASELINE, "warning", message))
            except KeyboardInterrupt:
                findings.append(INTERRUPTED)
        return self._outcome(findings)

    def _outcome(self, findings: list[Finding]) -> Check:
        base, found = self._options.base, gates.gates(self._pairs, self._limits, final=True)
        return Check(
            outcome="failed" if has_error(findings) else gates.overall(found),
            target=self._scenario.target,
            base=base,
            base_commit=self._commit,
            pairs=len(self._pairs),
            gates=found,
            comparisons=gates.ratios(self._pairs, base, WORKING_TREE, self._scenario.gpus),
            results=[result for _, result in self._results],
            sides=[name for name, _ in self._results],
            findings=findings,
        )

    def _launch_pairs(self, on_progress: OnProgress, save: SaveSoFar) -> list[Finding]:
        """Launch pairs until the gates are decided or time is up. Return why one failed, if so."""
        seconds, started = self._options.max_time, time.monotonic()
        self._repository.export(self._commit, self._checkout)
        base_first, longest_s = True, 0.0
        for number in count(1):
            began = time.monotonic()
            # Each goes first equally often, in an order that no periodic load can follow.
            # The working tree starts, so that a misspelt target is not blamed on the base.
            base_first = number > 1 and random.random() < 0.5 if number % 2 else not base_first
            order = base_first, not base_first
            names = [self._options.base if is_base else WORKING_TREE for is_base in order]
            shown = [labelled(on_progress, f"pair {number}, {name}") for name in names]
            results, from_turns = self._measure_pair(list(zip(order, shown, strict=True)))
            self._results += zip(names, results, strict=False)
            if results[-1].status == "failed":
                cause = results[-1].findings[0]
                message = f"In {self._results[-1][0]}: {cause.message}"
                return [Finding(cause.code, "error", message, cause.evidence)]
            first, second = map(dict.__or__, gates.figures_of(*results), from_turns)
            self._pairs.append((first, second) if base_first else (second, first))
            save(lambda: self._outcome([INTERRUPTED]))
            now = time.monotonic()
            longest_s = now - began if number <= 2 else max(longest_s, now - began)
            late = now + longest_s > started + (seconds or _DEFAULT_S)
            if late and (seconds or number >= _DEFAULT_PAIRS):
                break
            if gates.is_decided(gates.gates(self._pairs, self._limits, final=False)):
                break
        return []

    def _measure_pair(self, sides: list[tuple[bool, OnProgress]]) -> tuple[list[Result], Pair]:
        """Return the Results, which end at one that failed, and any figures from taking turns."""
        from_turns: Pair = {}, {}
        if self._scenario.reader and self._repository.is_feedbench:
            results = [self._run_its_own_command(*sides[0])]
            if results[0].status == "ok":
                results.append(self._run_its_own_command(*sides[1]))
            return results, from_turns
        with self._start(*sides[0]) as first:
            if first.result.status == "failed":
                return [result_of(first)], from_turns
            if waits := pairs.can_wait_for_another(first.result):
                first.pause()
            else:
                first.finish()
            with self._start(*sides[1]) as second:
                if waits and can_take_turns(second.result):
                    second.pause()
                    from_turns = pairs.figures_from_turns([first, second])
                return [result_of(first), result_of(second)], from_turns

    def _start(self, is_base: bool, on_progress: OnProgress) -> Launch:
        scenario, env = self._scenario, DEFAULT_ENV
        if is_base:
            scenario, env = other_commit.relocate(self._repository, scenario, self._checkout)
        try:
            return self._launcher.start(scenario, on_progress, replace(env, variables=_NO_BYTECODE))
        except LoaderRejected as error:
            if not is_base:
                raise
            raise CommitLacksLoader(f"cannot run it ({error})") from None

    def _run_its_own_command(self, is_base: bool, on_progress: OnProgress) -> Result:
        """Measure with that side's own feedbench, whose readers are the code under test."""
        on_progress(Progress("import"))
        code = self._checkout if is_base else self._repository.root
        options = self._options.scenario | {"steps": self._scenario.steps}
        return other_commit.measure(code, self._scenario.target, options, _NO_BYTECODE)
