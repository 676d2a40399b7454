"""What a rank needs from a framework, to train on real devices."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

from feedbench.model.errors import CpuFallback
from feedbench.pipelines.training.models import Model

StepFunction = Callable[[list[Any]], Any]


class TrainerConfig(NamedTuple):
    """`device` is `cpu` or `cuda`, and `devices` how many of them this process drives."""

    device: str
    rank: int
    local_rank: int
    world_size: int
    devices: int


class Trainer(abc.ABC):
    """Making one joins the other ranks, and raises `CpuFallback` if a GPU is out of reach."""

    strategy: str
    device: Any  # This rank's first, as the framework names it.

    def __init__(self, config: TrainerConfig) -> None:
        self.config = config
        self.on_gpu = config.device == "cuda"
        self._network: Any = None

    @abc.abstractmethod
    def copy(self, array: Any, replica: int) -> Any:
        """Start to move any framework's array to one of this rank's devices."""

    @abc.abstractmethod
    def build(self, model: Model, first: list[Any]) -> StepFunction:
        """A step takes a batch for each device, and returns the loss without waiting for it."""

    @abc.abstractmethod
    def wait(self) -> float | None:
        """Until the devices are idle. Returns how long the last step took them, if it is known."""

    @abc.abstractmethod
    def is_on_cpu(self, value: Any) -> bool:
        """Whether it is one of this framework's tensors, and in host memory."""

    @abc.abstractmethod
    def weights(self) -> list[list[Any]]:
        """Of each replica in this process, as NumPy arrays."""

    def launch(self, step: StepFunction, batches: list[Any]) -> Any:
        return step(batches)

    def allocations(self) -> int | None:
        """How many tensors have been made on the GPU so far, if the framework counts them."""
        return None

    def require_gpu(self, compute: Callable[[], Any]) -> None:
        try:
            result = compute()
        except Exception as error:
            if "out of memory" in str(error).lower():
                raise
            raise CpuFallback(str(error)) from error
        if self.is_on_cpu(result):
            raise CpuFallback("an operation that was meant for the GPU ran on the CPU")
