"""What `feedbench doctor` found."""

from typing import Literal

from msgspec import Struct

from feedbench.model.files.stored import Stored
from feedbench.model.findings import Finding
from feedbench.model.result import Environment, Gpu

TIMEOUT_S = 180.0  # A first import from a network disk can take minutes.


class GpuTest(Struct, frozen=True, kw_only=True):
    """What one framework's probe found. `stage` and `gpu` say what it did last."""

    outcome: Literal["gpu", "cpu", "raised", "crashed", "hung"]
    stage: str = "import"
    gpu: int | None = None
    version: str | None = None
    build: str | None = None  # None if the import did not finish.
    cuda: str | None = None
    architectures: list[str] = []
    gpus_seen: int = 0
    gpus_reached: int = 0
    error: str | None = None
    missing_libraries: list[str] = []
    output: str | None = None

    @property
    def failed(self) -> bool:
        return self.outcome not in ("gpu", "cpu")


class Install(Struct, frozen=True, kw_only=True):
    """One package that provides a framework."""

    name: str
    version: str
    folder: str
    shadowed: bool = False  # Another folder comes first on the path.
    # Another package in the same folder has replaced its files. None if their records cannot tell.
    overwritten: bool | None = False


class Unmet(Struct, frozen=True):
    package: str
    requirement: str
    installed: str | None


class Examined(Struct, frozen=True, kw_only=True):
    name: str
    installs: list[Install] = []
    unmet: list[Unmet] = []
    probe: GpuTest

    @property
    def overlapping(self) -> list[Install]:
        """The installs that share the folder it is imported from, if there are several."""
        first = [each for each in self.installs if not each.shadowed]
        return first if len(first) > 1 else []

    @property
    def in_use(self) -> Install | None:
        intact = [each for each in self.installs if not each.shadowed and each.overwritten is False]
        return intact[0] if len(intact) == 1 else None


class Driver(Struct, frozen=True, kw_only=True):
    """What the NVIDIA driver reports."""

    fault: str | None = None  # Why NVML did not start.
    gpus_on_pci_bus: int = 0
    visible: list[Gpu] = []
    capabilities: list[tuple[int, int] | None] = []  # One for each `visible` GPU.


class Snapshot(Stored, frozen=True, kw_only=True):
    """The state of an environment. A Result's file loads as one, with no driver or frameworks."""

    kind: str = "doctor"
    environment: Environment
    driver: Driver = Driver()
    frameworks: list[Examined] = []
    findings: list[Finding] = []
