"""What `check` found, as its JSON holds it."""

from typing import Literal

from msgspec import Struct

from feedbench.model.files.comparison import Estimate, Ratio
from feedbench.model.files.stored import Stored
from feedbench.model.findings import Finding
from feedbench.model.result import Result, StageChange

Outcome = Literal["passed", "regression", "unclear", "failed"]
WORKING_TREE = "working tree"


class Gate(Struct, frozen=True):
    """One metric against its limit. `cost` is a ratio, above 1 if the working tree is worse.

    The lower bounds of all the gates hold together at 95%, and so does each upper bound alone.
    """

    metric: str
    limit: float
    outcome: Outcome
    base: float | None = None
    working_tree: float | None = None
    cost: Estimate | None = None


class TriedCommit(Struct, frozen=True):
    """A commit that `--find` tried. `cost` is its ratio to the base, `why` why it was skipped."""

    commit: str
    subject: str
    outcome: Literal["good", "bad", "skipped"]
    pairs: int = 0
    cost: float | None = None
    why: str = ""


class SearchLog(Struct, frozen=True):
    """How `--find` went. `subject` and `own_cost` are the last suspect's, against its parent."""

    metric: str
    tried: list[TriedCommit]
    suspects: list[str] = []
    subject: str = ""
    own_cost: Estimate | None = None


class Check(Stored, frozen=True, kw_only=True):
    """The outcome of a check. `sides` says whose launch each of `results` is.

    With `--find`, `head` is HEAD, and the gates' `working_tree` figures are that commit's.
    """

    kind: str = "check"
    outcome: Outcome
    target: str
    base: str
    base_commit: str
    pairs: int
    gates: list[Gate]
    comparisons: list[Ratio]
    results: list[Result]
    sides: list[str]
    findings: list[Finding] = []
    head: str = WORKING_TREE
    slower_stages: list[StageChange] = []
    first_bad_commit: str | None = None
    search: SearchLog | None = None
