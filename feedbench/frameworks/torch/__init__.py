"""The adapter for PyTorch."""

import multiprocessing
import sys
from typing import Any

from feedbench.frameworks import data_loader, events
from feedbench.frameworks.adapter import Framework, Patch, RankGroup
from feedbench.frameworks.events import Listener
from feedbench.frameworks.torch import process_group
from feedbench.frameworks.torch.devices import TorchDevices
from feedbench.model.nests import fields
from feedbench.model.records import COPY, PINNING
from feedbench.system.logs import tolerate

_DATA = "torch.utils.data"
_GROUP_PATCHES = [
    Patch(module, "init_process_group", None, process_group.joining)
    for module in ("torch.distributed", "torch.distributed.distributed_c10d")
]


class TorchLoader(data_loader.DataLoader):
    kind = "torch.DataLoader"

    def settings(self) -> dict[str, Any]:
        context = self.target.multiprocessing_context or multiprocessing
        start = (
            context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        )
        return super().settings() | {"multiprocessing_context": start}

    @classmethod
    def instructions(cls, changes: dict[str, Any], at: str) -> list[str]:
        if changes.get("num_workers") == 0:  # torch refuses these without workers.
            changes = changes | {"prefetch_factor": None, "persistent_workers": False}
        return super().instructions(changes, at)


class Torch(Framework):
    name = providers = "torch"
    loader = TorchLoader
    devices = TorchDevices(name)
    packages = ("torch",)
    companions = ("torchvision", "torchaudio")
    gpu_build = "install a CUDA build of torch, with the command from PyTorch's install page"
    vision_folder = "torchvision/"
    io_functions = {
        ("torchvision.io.image", "read_file"): "read",
        ("torchvision.io.image", "decode_image"): "decode",
        ("torchvision.io.image", "decode_jpeg"): "decode",
        ("torch.serialization", "load"): "read",
    }
    patches = [
        *TorchLoader.patches(_DATA, "DataLoader"),
        *data_loader.inner_patches(
            f"{_DATA}._utils.fetch",
            f"{_DATA}._utils.worker",
            f"{_DATA}.dataloader",
            "_BaseDataLoaderIter",
        ),
        Patch(
            f"{_DATA}._utils.pin_memory",
            "pin_memory",
            Listener.stage,
            events.raising(Listener.stage, PINNING, "pin_memory"),
        ),
        *_GROUP_PATCHES,
    ]
    _step_hook: Any = None

    def watch_steps(self, is_wanted: bool) -> None:
        if is_wanted and not self._step_hook:
            with tolerate(AttributeError, KeyError):
                register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
                self._step_hook = register(_end_step)
        elif self._step_hook and not is_wanted:
            self._step_hook.remove()
            self._step_hook = None

    def seed(self, seed: int) -> None:
        self.module.default_generator.manual_seed(seed)

    def generators(self) -> dict[str, Any]:
        return {"torch's global generator": self.module.default_generator}

    def mapped_bytes(self, value: Any) -> Any:
        if hasattr(value, "is_shared"):
            with tolerate(RuntimeError, TypeError):  # It is sparse, strided or on a device.
                return value.detach().view(-1).view(self.module.uint8).numpy()
        return None

    def watch_copies(self, batch: Any) -> None:
        for _, value in fields(batch) if self.module.cuda.is_initialized() else ():
            if hasattr(value, "is_pinned") and value.device.type == "cpu":
                view = value.detach()  # Its own method would make a cycle, and keep it alive.
                for name in ("to", "cuda"):
                    timed = events.raising(Listener.stage, COPY, name)(getattr(view, name))
                    setattr(value, name, timed)

    def prepare_group(self, group: RankGroup) -> None:
        if process_group.is_available():
            process_group.own = group
            for patch in _GROUP_PATCHES:
                patch.apply()

    def join_group(self) -> None:
        """Give a bare `DistributedSampler(dataset)` the process group that it asks for."""
        if process_group.is_available():
            self.module.distributed.init_process_group("gloo")


def _end_step(*_: object) -> None:
    events.emit(Listener.step_ended)


ADAPTERS = [Torch()]
