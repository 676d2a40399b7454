"""The `fast` reader's settings. Its threads are in loader.py."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from feedbench.model.codes import Code
from feedbench.model.errors import UsageError
from feedbench.model.progress import OnProgress, Progress
from feedbench.model.scenario import Scenario
from feedbench.pipelines.readers.base import Reader, Setting, Settings

if TYPE_CHECKING:
    from feedbench.pipelines.task import Task


class _Fast(Reader):
    def configure(self, settings: Settings, workload: str, device: str) -> Settings:
        is_cached = settings.get("cache") == "decoded"
        decode = settings.get("decode", "exact")
        if decode != "exact" and (workload != "classify" or is_cached):
            raise UsageError(f"decode={decode} is for --workload classify, with no decoded cache")
        if decode == "cropped":
            from feedbench.pipelines.readers.fast import turbojpeg

            turbojpeg.library()
        return settings

    def notes(self, scenario: Scenario) -> Iterator[tuple[Code, str]]:
        if scenario.settings.get("decode") == "scaled":
            why = "JPEGs are decoded with an approximate DCT, and large crops at a smaller size"
            yield Code.PIXELS_DIFFER, f"Its pixels differ: {why}."
        if scenario.settings.get("cache") == "decoded":
            text = (
                "The data is decoded before the run, so every epoch is warm. The cache is a mapped "
                "file, which the kernel can reclaim, so it is not counted as memory."
            )
            yield Code.PREPARED_DATA, text

    def prepare(self, tasks: Iterator["Task"], settings: Settings, show: OnProgress) -> list[Path]:
        if settings.get("cache") != "decoded":
            return []
        from feedbench.pipelines.readers.fast import decoded_cache  # It needs the decoders.

        task = next(tasks)
        built = decoded_cache.ensure(task.dataset, task.workload, lambda: show(Progress("decode")))
        Path(settings["data"], "decoded").symlink_to(built)
        return [built / "data"]


READER = _Fast(
    "feedbench's own, with no framework",
    ("cv2",),
    {
        "cache": Setting("decode once into a shared memory map (none)", ("none", "decoded")),
        "decode": Setting("of classify's JPEGs (exact)", ("exact", "cropped", "scaled")),
        "prefetch": Setting("batches made ahead (1)", least=1),
    },
    in_flight=64,
)
