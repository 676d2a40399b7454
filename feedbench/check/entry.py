"""Launch a commit and the working tree in pairs, until it is clear whether the tree is worse."""

import math
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from feedbench.check import gates
from feedbench.check.gates import Pair
from feedbench.check.pairs import Launch, measure_pair
from feedbench.measure import other_commit
from feedbench.measure.bench import Bench, LoaderRejected
from feedbench.measure.launch import OnStandby
from feedbench.measure.launch_env import DEFAULT_ENV
from feedbench.measure.other_commit import CommitLacksLoader
from feedbench.measure.resolve import FIXED_STEPS, resolve, with_fixed_work
from feedbench.model.codes import Code
from feedbench.model.comparison import Check
from feedbench.model.errors import UsageError
from feedbench.model.findings import INTERRUPTED, Finding, has_error
from feedbench.model.progress import OnProgress, Progress, labelled
from feedbench.model.result import Result
from feedbench.model.scenario import Scenario
from feedbench.system.git import Repository

WORKING_TREE = "working tree"
_DEFAULT_S = 80.0
_DEFAULT_PAIRS = 4  # However long they take: fewer can seldom decide.
_NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}  # It would be written into the working tree.


@dataclass(frozen=True)
class Plan:
    scenario: Scenario
    options: Mapping[str, Any]
    repository: Repository
    base: str
    commit: str
    limits: dict[str, float]
    seconds: float | None


def plan(
    target: str,
    options: Mapping[str, Any],
    base: str,
    max_slowdown: str,
    max_memory: str,
    seconds: float | None,
) -> Plan:
    scenario = with_fixed_work(resolve(target, options))
    limits = dict.fromkeys(gates.METRICS, _share("--max-slowdown", max_slowdown))
    limits[gates.MEMORY] = _share("--max-memory", max_memory)
    if seconds is not None and not 0 < seconds < math.inf:
        raise UsageError(f"--max-time must be a number of seconds above 0, not {seconds}")
    repository = Repository.around(Path.cwd())
    if not (commit := repository.commit(base)):
        fetch = " This clone is shallow: run git fetch --unshallow." * repository.is_shallow
        raise UsageError(f"--base {base} names no commit in {repository.root}.{fetch}")
    fixed = {**options, "steps": scenario.steps}
    return Plan(scenario, fixed, repository, base, commit, limits, seconds)


def _share(option: str, text: str) -> float:
    """A bare 0.1 could mean a tenth or a thousandth, so the sign is required."""
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number < math.inf or not text.strip().endswith("%"):
        raise UsageError(f"{option} must be a percentage such as 10%, not {text!r}")
    return number / 100


def run(plan: Plan, on_progress: OnProgress) -> Check:
    with Bench(least_epoch_steps=FIXED_STEPS[0]) as bench:
        checkout = bench.scratch / "base" / plan.repository.root.name
        checking = _Checking(plan, bench, checkout, on_progress)
        try:
            checking.launch_pairs()
        except CommitLacksLoader as lack:
            message = (
                f"{plan.base} ({plan.commit[:8]}) {lack}, so there is nothing to compare with."
            )
            checking.findings.append(Finding(Code.NO_BASELINE, "warning", message))
        except KeyboardInterrupt:
            checking.findings.append(INTERRUPTED)
        return checking.outcome()


@dataclass
class _Checking:
    plan: Plan
    bench: Bench
    checkout: Path
    on_progress: OnProgress
    pairs: list[Pair] = field(default_factory=list)
    results: list[tuple[str, Result]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def launch_pairs(self) -> None:
        plan, started = self.plan, time.monotonic()
        plan.repository.export(plan.commit, self.checkout)
        base_first, longest_s = True, 0.0
        for number in count(1):
            began = time.monotonic()
            # Each goes first equally often, in an order that no periodic load can follow.
            # The working tree opens, so that a misspelt target is not taken for the base's lack.
            base_first = number > 1 and random.random() < 0.5 if number % 2 else not base_first
            order = [True, False] if base_first else [False, True]
            results, pair = measure_pair(*(self._launch(is_base, number) for is_base in order))
            names = [plan.base if is_base else WORKING_TREE for is_base in order]
            self.results += zip(names, results, strict=False)
            if results[-1].status == "failed":
                cause = results[-1].findings[0]
                message = f"In {self.results[-1][0]}: {cause.message}"
                self.findings.append(Finding(cause.code, "error", message, cause.evidence))
                return
            self.pairs.append(pair if base_first else (pair[1], pair[0]))
            now = time.monotonic()
            longest_s = now - began if number <= 2 else max(longest_s, now - began)
            late = now + longest_s > started + (plan.seconds or _DEFAULT_S)
            if late and (plan.seconds or number >= _DEFAULT_PAIRS):
                return
            if gates.is_decided(gates.gates(self.pairs, plan.limits, final=False)):
                return

    def _launch(self, is_base: bool, number: int) -> Launch:
        plan, repository = self.plan, self.plan.repository
        name = plan.base if is_base else WORKING_TREE
        shown = labelled(self.on_progress, f"pair {number}, {name}")

        def launch(on_standby: OnStandby | None) -> Result:
            if plan.scenario.reader and repository.is_feedbench:
                shown(Progress("import"))
                code = self.checkout if is_base else repository.root
                return other_commit.measure(code, plan.scenario.target, plan.options, _NO_BYTECODE)
            scenario, env = plan.scenario, DEFAULT_ENV
            if is_base:
                scenario, env = other_commit.relocate(repository, scenario, self.checkout)
            env = replace(env, variables=_NO_BYTECODE)
            try:
                return self.bench.measure(scenario, shown, env, on_standby)
            except LoaderRejected as error:
                if not is_base or error.env is not env:  # The other side runs inside this call.
                    raise
                raise CommitLacksLoader(f"cannot run it ({error})") from None

        return launch

    def outcome(self) -> Check:
        plan = self.plan
        found = gates.gates(self.pairs, plan.limits, final=True)
        failed = has_error(self.findings)
        return Check(
            outcome="failed" if failed else gates.overall(found),
            target=plan.scenario.target,
            base=plan.base,
            base_commit=plan.commit,
            pairs=len(self.pairs),
            gates=found,
            comparisons=gates.ratios(self.pairs, plan.base, WORKING_TREE, plan.scenario.gpus),
            results=[result for _, result in self.results],
            sides=[name for name, _ in self.results],
            findings=self.findings,
        )
