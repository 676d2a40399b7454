"""What `check` found, as its JSON holds it."""

from typing import Literal

from msgspec import Struct

from feedbench.model.comparison import Estimate, Ratio
from feedbench.model.findings import Finding
from feedbench.model.result import Result
from feedbench.model.stored import Stored

Outcome = Literal["passed", "regression", "unclear", "failed"]


class Gate(Struct, frozen=True):
    """One metric against its limit. `cost` is a ratio, above 1 if the working tree is worse.

    The intervals of all the gates hold together at 95%.
    """

    metric: str
    limit: float
    outcome: Outcome
    base: float | None = None
    working_tree: float | None = None
    cost: Estimate | None = None


class Check(Stored, frozen=True, kw_only=True):
    """The outcome of a check. `sides` says whose launch each of `results` is."""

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
