"""The `webdataset` reader's settings. Its DataLoader is in loader.py."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from feedbench.model.codes import Code
from feedbench.model.progress import OnProgress, Progress
from feedbench.model.scenario import Scenario
from feedbench.pipelines.readers.base import Reader, Setting, Settings

if TYPE_CHECKING:
    from feedbench.pipelines.task import Task


class _WebDataset(Reader):
    def notes(self, scenario: Scenario) -> Iterator[tuple[Code, str]]:
        text = "The data is packed into a tar file for each worker before the run."
        if "://" in (scenario.data or "") + (scenario.data_root or ""):
            text += " Those lie on this host's disk, so no figure includes the store."
        yield Code.PREPARED_DATA, text

    def prepare(self, tasks: Iterator["Task"], settings: Settings, show: OnProgress) -> list[Path]:
        from feedbench.pipelines.readers.webdataset import tar_shards  # It needs the decoders.

        show(Progress("pack"))
        for task in tasks:
            tar_shards.write(task)
        return list(Path(settings["data"]).glob("*.tar"))


READER = _WebDataset(
    "WebDataset shards behind a DataLoader",
    ("webdataset", "torch", "cv2"),
    {"shuffle": Setting("samples in each worker's shuffle buffer (1000)", least=2)},
    ("classify",),
)
