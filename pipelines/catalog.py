"""The readers and workloads on offer. Nothing here imports a framework."""

import importlib.util
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Setting:
    """Its value is one of `choices`, or a whole number from `least` up, or a boolean."""

    help: str
    choices: tuple[str, ...] = ()
    least: int | None = None

    @property
    def values(self) -> str:
        number = () if self.least is None else ("N",)
        return "|".join(self.choices + number) or "true|false"


@dataclass(frozen=True)
class Reader:
    summary: str
    needs: tuple[str, ...]
    settings: dict[str, Setting] = field(default_factory=dict)
    workloads: tuple[str, ...] | None = None

    @property
    def framework(self) -> str | None:
        return next((name for name in self.needs if name in FRAMEWORKS), None)


@dataclass(frozen=True)
class Workload:
    """`version` rises when a batch's shapes, types or arithmetic, or the default data, change.

    `fields` are what each sample must hold, and `needs` the modules that it imports.
    """

    summary: str
    version: int
    fields: tuple[str, ...]
    generator: str
    batch_size: int
    step_time: float
    step_source: str = "assumed"
    host_share: float = 0.1  # Assumed.
    needs: tuple[str, ...] = ()
    settings: dict[str, Setting] = field(default_factory=dict)


# The common options that a loader function can declare.
LOADER_OPTIONS = ("batch_size", "workers", "seed", "data", "samples")
FRAMEWORKS = ("torch", "tensorflow", "paddle")
_AHEAD = Setting("batches made ahead (2)", least=1)
_POSITIONS = ("before", "after")

READERS = {
    "tfdata": Reader(
        "tf.data with native ops",
        ("tensorflow",),
        {
            "shuffle": Setting("samples in the shuffle buffer (1024)", least=1),
            "shuffle_at": Setting("decoding (as cache_at)", _POSITIONS),
            "cache": Setting("what keeps the first epoch (memory)", ("none", "memory", "file")),
            "cache_at": Setting("decoding (before)", _POSITIONS),
            "parallel": Setting("samples decoded at once (--workers)", ("auto",), least=1),
            "prefetch": Setting("batches made ahead (2)", ("auto",), least=0),
            "interleave": Setting("files read at once (as parallel)", least=1),
        },
    ),
    "torch": Reader(
        "DataLoader",
        ("torch", "cv2"),
        {
            "prefetch": Setting("batches made ahead by each worker (2)", least=1),
            "persistent": Setting("keep the workers between epochs (true)"),
            "pin": Setting("pin batches (true with --device cuda)"),
            "start": Setting("how workers start (fork)", ("fork", "forkserver", "spawn")),
            "transform": Setting("torchvision is for classify (opencv)", ("opencv", "torchvision")),
        },
    ),
    "paddle": Reader(
        "Paddle's readers",
        ("paddle", "cv2", "setuptools"),  # Paddle imports setuptools, and does not require it.
        {
            "mode": Setting("(multiprocess)", ("single", "multiprocess", "dataloader")),
            "queue": Setting("samples made ahead (two batches)", least=1),
        },
    ),
    "fast": Reader(
        "feedbench's own, with no framework",
        ("cv2",),
        {
            "cache": Setting("decode once into a shared memory map (none)", ("none", "decoded")),
            "prefetch": Setting("batches made ahead (1)", least=1),
        },
    ),
    "dali": Reader("NVIDIA DALI on the CPU", ("nvidia.dali",), {"prefetch": _AHEAD}, ("classify",)),
    "grain": Reader("Grain with threads", ("grain", "cv2"), {"prefetch": _AHEAD}),
    "spdl": Reader("SPDL with threads", ("spdl", "cv2"), {"prefetch": _AHEAD}),
    "webdataset": Reader(
        "WebDataset shards behind a DataLoader",
        ("webdataset", "torch", "cv2"),
        {"shuffle": Setting("samples in each worker's shuffle buffer (1000)", least=2)},
        ("classify",),
    ),
}

REFERENCE_READERS = ("tfdata", "torch", "paddle")

WORKLOADS = {
    "classify": Workload(
        "JPEG, random resized crop to 224, flip",
        version=1,
        fields=("image",),
        generator="photos",
        batch_size=64,
        step_time=0.195,
        step_source="ResNet-50 on a V100, as published by DLIO",
    ),
    "segment": Workload(
        "PNG and mask, random scale, crop to 769, flip",
        version=1,
        fields=("image", "mask"),
        generator="streets",
        batch_size=2,
        step_time=0.146,
        step_source="DeepLabv3+ in PaddlePaddle's logs, assumed to be for 2 crops",
    ),
    "detect": Workload(
        "TFRecord, 640 x 640, boxes padded to 100",
        version=1,
        fields=("image", "boxes"),
        generator="objects",
        batch_size=8,
        step_time=0.25,
        needs=("google.protobuf",),
    ),
    "speech": Workload(
        "LMDB clips to padded spectrograms",
        version=1,
        fields=("audio",),
        generator="clips",
        batch_size=16,
        step_time=0.4,
        needs=("lmdb", "soundfile", "soxr"),
        settings={"order": Setting("sorted is shortest first (shuffled)", ("shuffled", "sorted"))},
    ),
    "voxels": Workload(
        "sparse points in a 768 cube",
        version=1,
        fields=("points",),
        generator="events",
        batch_size=16,
        step_time=0.2,
        needs=("h5py",),
        settings={"features": Setting("for each point, such as 1, 3 or 12 (all)", least=1)},
    ),
}

DATA_NEEDS = ("PIL", "simplejpeg", "google_crc32c")
INDEX_NEEDS = ("braceexpand", "filelock", "msgspec", "platformdirs")  # In the base install.
MODULES = {
    *DATA_NEEDS,
    *INDEX_NEEDS,
    "torchvision",
    *(module for each in READERS.values() for module in each.needs),
    *(module for each in WORKLOADS.values() for module in each.needs),
}
_PACKAGES = {
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "paddle": "paddlepaddle",
    "google": "protobuf",
    "google.protobuf": "protobuf",
    "google_crc32c": "google-crc32c",
    "nvidia.dali": "nvidia-dali-cuda130",
}


def reader_module(name: str, settings: Mapping[str, object]) -> str:
    """Imported with the module, torchvision counts towards the baseline and not the first batch."""
    tutorial = settings.get("transform") == "torchvision"
    return f"feedbench.pipelines.readers.{'torchvision' if tutorial else name}"


def package_of(module: str) -> str:
    return _PACKAGES.get(module, module)


def missing_packages(*modules: str, absent: Collection[str] | None = None) -> list[str]:
    """`absent` speaks for another Python."""
    return [
        package_of(module)
        for module in modules
        if (not is_installed(module) if absent is None else module in absent)
    ]


def missing_for(reader: str, workload: str = "classify") -> list[str]:
    return missing_packages(*READERS[reader].needs, *DATA_NEEDS, *WORKLOADS[workload].needs)


def is_installed(module: str) -> bool:
    try:
        return bool(importlib.util.find_spec(module))
    except ModuleNotFoundError:  # Its parent package is missing too.
        return False
