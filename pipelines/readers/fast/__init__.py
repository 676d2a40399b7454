"""The `fast` reader's settings. Its threads are in loader.py."""

from collections.abc import Iterator
from functools import partial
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
        # For classify, each rank chooses the default, by whether it finds libturbojpeg.
        return settings | {"decode": "exact"} if workload != "classify" or is_cached else settings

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

    def notes_on_data(self, settings: Settings) -> Iterator[tuple[Code, str]]:
        from feedbench.pipelines.readers.fast import mixing

        how = mixing.HOW.get(mixing.saved_in(settings["data"]))
        if how and settings.get("cache") != "decoded":
            why = "The data is stored in order of class, so its blocks would not mix"
            yield Code.PREPARED_DATA, f"{why}. To shuffle it fully, {how}."

    def prepare(self, tasks: Iterator["Task"], settings: Settings, show: OnProgress) -> list[Path]:
        from feedbench.pipelines.readers.fast import decoded_cache, mixing  # They need decoders.

        task, is_cached = next(tasks), settings.get("cache") == "decoded"
        mixing.save(plan := mixing.plan(task, is_cached), settings["data"])
        if is_cached:
            on_build = partial(show, Progress("decode"))
            name, built = "decoded", decoded_cache.ensure(task.dataset, task.workload, on_build)
        elif plan == "copy":
            name, built = "copied", decoded_cache.ensure_copy(task.dataset)
        else:
            return []
        Path(settings["data"], name).symlink_to(built)
        return [built / "data"]


READER = _Fast(
    "feedbench's own, with no framework",
    ("cv2",),
    {
        "cache": Setting("decode once into a shared memory map (none)", ("none", "decoded")),
        "decode": Setting(
            "of classify's JPEGs (cropped, if it can)", ("exact", "cropped", "scaled")
        ),
        "prefetch": Setting("batches made ahead (1)", least=1),
    },
    in_flight=64,
)
