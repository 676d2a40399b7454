"""torch: DistributedDataParallel, with pinned copies on a stream of their own."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from feedbench.model import nests
from feedbench.pipelines.training.base import StepFunction, Trainer, TrainerConfig
from feedbench.pipelines.training.models import Model, Ops
from feedbench.system.logs import tolerate

_OPS = Ops(
    cast=lambda tensor, dtype: tensor.to(getattr(torch, dtype)),
    mean=torch.mean,
    reshape=torch.reshape,
    stack=torch.stack,
    transpose=torch.permute,
    cross_entropy=nn.functional.cross_entropy,
)


class TorchTrainer(Trainer):
    strategy = "DistributedDataParallel"

    def __init__(self, config: TrainerConfig) -> None:
        super().__init__(config)
        self.device = torch.device(f"cuda:{config.local_rank}" if self.on_gpu else "cpu")

    def start(self) -> None:
        self.check_device(lambda: torch.ones(8, device=self.device) * 2)
        if self.on_gpu:
            torch.cuda.set_device(self.device)
            self._copies = torch.cuda.Stream()
            self._marks = [torch.cuda.Event(enable_timing=True) for _ in ("start", "end")]

    def copy(self, array: Any, replica: int) -> Any:
        tensor = array if isinstance(array, torch.Tensor) else _from_array(np.asarray(array))
        if not self.on_gpu or tensor.is_cuda:
            return tensor.to(self.device)
        if not (tensor.is_sparse or tensor.is_pinned()):
            tensor = tensor.contiguous().pin_memory()
        with torch.cuda.stream(self._copies):
            copied = tensor.to(self.device, non_blocking=True)
        if not copied.is_sparse:
            copied.record_stream(torch.cuda.current_stream())
        return copied

    def build(self, model: Model, first: list[Any]) -> StepFunction:
        network = _network(model, model.inputs(_OPS, nests.arrays(first[0])).shape[3])
        self._network = network.to(self.device, memory_format=torch.channels_last)
        parallel = nn.parallel.DistributedDataParallel(self._network)
        optimiser = torch.optim.Adam(parallel.parameters(), model.learning_rate)

        def step(batches: list[Any]) -> Any:
            batch = nests.arrays(batches[0])
            out = parallel(model.inputs(_OPS, batch).permute(0, 3, 1, 2))
            loss = model.loss(_OPS, out.permute(0, 2, 3, 1) if model.layers else out, batch)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            return loss.detach()

        return step

    def launch(self, step: StepFunction, batches: list[Any]) -> Any:
        if not self.on_gpu:
            return step(batches)
        torch.cuda.current_stream().wait_stream(self._copies)
        self._marks[0].record()
        loss = step(batches)
        self._marks[1].record()
        return loss

    def wait(self) -> float | None:
        if not self.on_gpu:
            return None
        torch.cuda.synchronize()
        return self._marks[0].elapsed_time(self._marks[1]) / 1000

    def is_on_cpu(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and not value.is_cuda

    def watch_allocations(self) -> Callable[[], bool | None]:
        before = self._allocations()
        # `start` has made a tensor, so 0 is from an allocator that does not count: cudaMallocAsync.
        return lambda: self._allocations() > before if before else None

    def _allocations(self) -> int:
        with tolerate(RuntimeError):  # A plugged-in allocator has no statistics.
            if self.on_gpu:
                return torch.cuda.memory_stats().get("allocation.all.allocated", 0)
        return 0

    def used_gpu(self, allocated: bool | None, loss: Any) -> bool:
        if allocated is False:  # A replayed CUDA graph makes no tensor, but returns one.
            return isinstance(loss, torch.Tensor) and loss.is_cuda
        return super().used_gpu(allocated, loss)

    def weights(self) -> list[list[Any]]:
        return [[each.detach().cpu().numpy() for each in self._network.parameters()]]


def _from_array(array: Any) -> Any:
    """Return the array as a tensor. A reversed view is copied, since torch refuses one."""
    return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)


def _network(model: Model, channels: int) -> Any:
    if not model.layers:
        from torchvision.models import resnet50

        return resnet50()
    layers = []
    for layer in model.layers:
        layers += [nn.Conv2d(channels, layer.channels, layer.side, layer.side), nn.ReLU()]
        channels = layer.channels
    return nn.Sequential(*layers[:-1])


create = TorchTrainer
