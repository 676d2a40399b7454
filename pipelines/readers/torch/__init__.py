"""The `torch` reader's settings. Its DataLoader is in loader.py."""

from collections.abc import Iterator

from feedbench.model.codes import Code
from feedbench.model.errors import UsageError
from feedbench.model.scenario import Scenario
from feedbench.pipelines.readers.base import Reader, Setting, Settings


def _is_tutorial(settings: Settings) -> bool:
    return settings.get("transform") == "torchvision"


class _Torch(Reader):
    def module(self, name: str, settings: Settings) -> str:
        # Imported with the module, torchvision counts towards the baseline, not the first batch.
        return f"{__name__}.{'tutorial' if _is_tutorial(settings) else 'loader'}"

    def configure(self, settings: Settings, workload: str, device: str) -> Settings:
        if _is_tutorial(settings) and workload != "classify":
            raise UsageError("transform=torchvision is for --workload classify")
        return {"pin": True} | settings if device == "cuda" else settings

    def more_needs(self, settings: Settings) -> tuple[str, ...]:
        return ("torchvision",) * _is_tutorial(settings)

    def uses_gpu(self, settings: Settings) -> bool:
        return bool(settings.get("pin"))

    def notes(self, scenario: Scenario) -> Iterator[tuple[Code, str]]:
        if _is_tutorial(scenario.settings):
            text = "Its pixels differ: Pillow antialiases, and torchvision draws its own crops."
            yield Code.PIXELS_DIFFER, text
        if scenario.settings.get("pin") and scenario.device != "cuda":
            text = "torch pins batches only on a host with a real GPU; elsewhere, pin does nothing."
            yield Code.PINNING, text


READER = _Torch(
    "DataLoader",
    ("torch", "cv2"),
    {
        "prefetch": Setting("batches made ahead by each worker (2)", least=1),
        "persistent": Setting("keep the workers between epochs (true)"),
        "pin": Setting("pin batches (true with --device cuda)"),
        "start": Setting("how workers start (fork)", ("fork", "forkserver", "spawn")),
        "transform": Setting("torchvision is for classify (opencv)", ("opencv", "torchvision")),
    },
)
