"""The readers and workloads on offer. Nothing here imports a framework."""

import importlib.util
from dataclasses import dataclass


@dataclass(frozen=True)
class Setting:
    """A reader's own option: one of `choices`, or else a whole number from `least` up."""

    help: str
    choices: tuple[str, ...] = ()
    least: int = 1


@dataclass(frozen=True)
class Reader:
    module: str
    summary: str
    needs: tuple[str, ...]
    settings: dict[str, Setting]

    def missing_packages(self) -> list[str]:
        return [
            _PACKAGES.get(name, name) for name in self.needs if not importlib.util.find_spec(name)
        ]


@dataclass(frozen=True)
class Workload:
    """`version` rises when a batch's shapes, types or arithmetic, or the default data, change."""

    version: int
    batch_size: int
    step_time: float
    step_source: str
    host_share: float


_PACKAGES = {"cv2": "opencv-python-headless", "PIL": "pillow", "paddle": "paddlepaddle"}

READERS = {
    "tfdata": Reader(
        "feedbench.pipelines.tfdata_reader",
        "tf.data with native ops",
        ("tensorflow", "PIL", "simplejpeg"),
        {
            "shuffle": Setting("samples in the shuffle buffer (1024)"),
            "cache": Setting("where files are kept before decoding (memory)", ("memory", "none")),
            "prefetch": Setting("batches made ahead (2)", least=0),
        },
    ),
    "torch": Reader(
        "feedbench.pipelines.torch_reader",
        "DataLoader with persistent workers",
        ("torch", "cv2", "PIL", "simplejpeg"),
        {"prefetch": Setting("batches made ahead by each worker (2)")},
    ),
    "paddle": Reader(
        "feedbench.pipelines.paddle_reader",
        "paddle.reader.multiprocess_reader",
        ("paddle", "cv2", "PIL", "simplejpeg"),
        {"queue": Setting("samples that the children make ahead (two batches)")},
    ),
}

WORKLOADS = {
    "classify": Workload(
        version=1,
        batch_size=64,
        step_time=0.195,
        step_source="ResNet-50 on a V100, as published by DLIO",
        host_share=0.1,  # Assumed.
    ),
}
