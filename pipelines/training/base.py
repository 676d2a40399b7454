"""What a rank needs from a framework, to train on real devices."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

from feedbench.model.errors import CpuFallback
from feedbench.pipelines.training.models import Model

StepFunction = Callable[[list[Any]], Any]


class TrainerConfig(NamedTuple):
    """A rank's place in the job. It drives `devices` of the kind `device`: `cpu` or `cuda`."""

    device: str
    rank: int
    local_rank: int
    world_size: int
    devices: int


class Trainer(abc.ABC):
    """A framework's training. Making or starting one may raise `CpuFallback`."""

    strategy: str
    device: Any  # This rank's first device, as the framework names it.

    def __init__(self, config: TrainerConfig) -> None:
        self.config = config
        self.on_gpu = config.device == "cuda"
        self._network: Any = None

    @abc.abstractmethod
    def start(self) -> None:
        """Claim this rank's devices, and join the other ranks."""

    @abc.abstractmethod
    def copy(self, array: Any, replica: int) -> Any:
        """Start to move any framework's array to one of this rank's devices."""

    @abc.abstractmethod
    def build(self, model: Model, first: list[Any]) -> StepFunction:
        """Return a step, which takes a batch per device and returns the loss without waiting."""

    @abc.abstractmethod
    def wait(self) -> float | None:
        """Wait until the devices are idle. Return how long the last step took them, if known."""

    @abc.abstractmethod
    def is_on_cpu(self, value: Any) -> bool:
        """Whether it is one of this framework's tensors, and in host memory."""

    @abc.abstractmethod
    def weights(self) -> list[list[Any]]:
        """Return the weights of each replica in this process, as NumPy arrays."""

    def launch(self, step: StepFunction, batches: list[Any]) -> Any:
        return step(batches)

    def watch_allocations(self) -> Callable[[], bool | None]:
        """Return a call that says whether a tensor has since been made on the device, if known."""
        return lambda: None

    def used_gpu(self, allocated: bool | None, loss: Any) -> bool:
        """Whether a step may have run on the GPU. One that did may still return a host's loss."""
        return bool(allocated) or not self.is_on_cpu(loss)

    def check_device(self, compute: Callable[[], Any]) -> None:
        """Compute on the device, and raise `CpuFallback` if it should be a GPU and is not."""
        try:
            result = compute()
        except Exception as error:
            if not self.on_gpu or "out of memory" in str(error).lower():
                raise
            raise CpuFallback(str(error)) from error
        if self.is_on_cpu(result) and self.on_gpu:
            raise CpuFallback("an operation that was meant for the GPU ran on the CPU")
