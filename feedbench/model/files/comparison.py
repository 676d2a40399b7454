"""What `compare` found, as its JSON holds it."""

from typing import Literal

from msgspec import Struct

from feedbench.model.files.stored import Stored
from feedbench.model.findings import Finding
from feedbench.model.forecast import Need
from feedbench.model.result import Result

Verdict = Literal["same", "better", "worse", "unclear"]


class Estimate(Struct, frozen=True):
    """A geometric mean over launches, with its 95% interval. One launch gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


class Ratio(Struct, frozen=True):
    """`target` over `baseline`, with its 95% interval."""

    baseline: str
    target: str
    gpus: int
    metric: str
    ratio: float | None
    low: float | None
    high: float | None
    verdict: Verdict


class Standing(Struct, frozen=True, kw_only=True):
    """A target's place in a ranking: 1 + the number that are clearly better, so ties share one."""

    target: str
    gpus: int
    status: Literal["ok", "failed"]
    results: list[int]
    speed_rank: int | None = None
    memory_rank: int | None = None
    speed_ties: list[str] = []
    memory_ties: list[str] = []
    peak_rank: int | None = None  # `memory_rank` is of the memory above the imports.
    peak_ties: list[str] = []
    fed: bool | None = None  # Whether most of its launches kept the GPUs fed.
    short_of_cores: bool = False
    metrics: dict[str, Estimate] = {}
    notes: list[str] = []


class Comparison(Stored, frozen=True, kw_only=True):
    """What `compare` found. `results` has every launch, and a Standing has indexes into it."""

    kind: str = "compare"
    results: list[Result]
    comparisons: list[Ratio]
    ranking: list[Standing]
    ranked_on: str = "capacity_samples_per_s"
    findings: list[Finding] = []
    needs: dict[str, list[Need]] = {}  # By target, if several GPUs were compared.
