"""Set up a real step: feedbench's own model, or the user's function."""

import hashlib
import importlib
import importlib.util
import inspect
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from feedbench.frameworks.registry import FRAMEWORKS
from feedbench.measure.protocol import Assignment
from feedbench.measure.rank import imports
from feedbench.measure.rank.loader import find_function
from feedbench.model import nests
from feedbench.model.errors import CpuFallback, UsageError
from feedbench.pipelines.catalog import READERS
from feedbench.pipelines.training.base import StepFunction, Trainer, TrainerConfig
from feedbench.pipelines.training.models import model_for


class RealStep:
    """A real step, in the framework of `--step`, else the reader's, else the loader's first."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment, self._scenario = assignment, assignment.scenario
        scenario, rank = assignment.scenario, assignment.rank
        local_rank = rank % scenario.ranks
        self._config = TrainerConfig(
            scenario.device, rank, local_rank, scenario.world_size, scenario.gpus_per_rank
        )
        self._trainer: Trainer | None = None
        self._own_step: Callable[..., Any] | None = None
        self._step: StepFunction | None = None
        self._failure: Exception | None = None
        self._pid, self._started = os.getpid(), False
        self.framework: str | None = None
        self.model = f"{scenario.step.rpartition(':')[2]}, your own step" if scenario.step else ""

    def import_loader(self, module: str, name: str) -> Callable[..., Any]:
        """Import the loader, claiming devices as its framework loads, before code can use it."""
        scenario = self._scenario
        with self._failure_first(), imports.FrameworkImports(self._on_import):
            if scenario.step:
                self._own_step = find_function(*scenario.step.rsplit(":", 1))
            if scenario.reader and (readers_own := READERS[scenario.reader].framework):
                self._import_framework(readers_own)
            function = find_function(module, name)
            loaded = [each for each in FRAMEWORKS if each in sys.modules]
            if not self.framework and (loaded or not scenario.step or scenario.device == "cuda"):
                self._import_framework(loaded[0] if loaded else _first_installed())
            if scenario.reader:  # A user's function may yet configure the framework.
                self._start()
        return function

    def _on_import(self, framework: str, *_: object) -> None:
        imports.adapt(self._assignment)
        self._create_trainer(framework)

    def _import_framework(self, framework: str) -> None:
        if not self.framework:
            importlib.import_module(framework)
            self._create_trainer(framework)

    def _create_trainer(self, framework: str) -> None:
        if self.framework:
            return
        self.framework = framework
        with self._keeping_failure():
            devices = FRAMEWORKS[framework].devices
            if self._config.devices > 1 and not devices.one_process_drives_all:
                raise UsageError(
                    f"{framework} trains with a process for each GPU: use --feed per-gpu"
                )
            module = importlib.import_module(f"feedbench.pipelines.training.{framework}")
            self._trainer = module.create(self._config)
            # TensorFlow's strategy must follow the user's `tf.config`, but precede any operation.
            devices.before_first_use(self._start)
            imports.join_groups(self._assignment)

    def ensure_started(self) -> None:
        """Join the other ranks, which may be waiting, if the loader has not made this one do so."""
        with self._failure_first():
            self._start()

    def _start(self) -> None:
        if self._trainer and not self._started and os.getpid() == self._pid:  # Not in a worker.
            self._started = True
            with self._keeping_failure():
                self._trainer.start()

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        """Keep an error of the trainer's, since it passes through the user's code."""
        try:
            yield
        except CpuFallback as error:
            error.framework, self._failure = str(self.framework), error
            raise
        except Exception as error:
            self._failure = error
            raise

    @contextmanager
    def _failure_first(self) -> Iterator[None]:
        """Raise a kept error, even if the user's code caught it or raised another."""
        try:
            yield
        finally:
            if self._failure:
                raise self._failure

    @property
    def strategy(self) -> str | None:
        return self._trainer.strategy if self._trainer and not self._own_step else None

    def copy(self, batches: list[Any]) -> list[Any]:
        """Copy a batch to each device. In a short last step, a device repeats another's batch."""
        if not (trainer := self._trainer):
            return batches

        def to(replica: int) -> Any:
            batch = batches[replica % len(batches)]
            return nests.mapped(batch, lambda _, array: trainer.copy(array, replica))

        return [to(replica) for replica in range(self._config.devices)]

    def launch(self, batches: list[Any]) -> Any:
        if not self._step:
            return self._launch_first(batches)
        return self._trainer.launch(self._step, batches) if self._trainer else self._step(batches)

    def wait(self) -> float | None:
        return self._trainer.wait() if self._trainer else None

    def _launch_first(self, batches: list[Any]) -> Any:
        trainer = self._trainer
        if self._own_step:
            self._step = self._wrap_own_step(self._own_step)
        else:
            assert trainer
            workload = self._scenario.workload if self._scenario.reader else None
            model = model_for(self._scenario.model, workload, nests.arrays(batches[0]))
            self.model, self._step = model.name, trainer.build(model, batches)
        if not trainer:
            return self.launch(batches)
        allocated = trainer.watch_allocations()
        loss = self.launch(batches)
        if not trainer.used_gpu(allocated(), loss) and trainer.on_gpu:
            raise CpuFallback("the step made no tensor on the GPU", str(self.framework))
        return loss

    def _wrap_own_step(self, function: Callable[..., Any]) -> StepFunction:
        """Adapt the user's step, which takes a batch or else returns the function that does."""
        config, trainer = self._config, self._trainer
        offered = {
            "rank": config.rank,
            "world_size": config.world_size,
            "device": trainer.device if trainer else "cpu",
            "strategy": getattr(trainer, "distribution", None),
        }
        parameters = inspect.signature(function).parameters
        given = {name: value for name, value in offered.items() if name in parameters}
        first = next(iter(parameters), None)
        if first is None or first in given:
            function, given = function(**given), {}
            if not callable(function):
                raise UsageError("--step must take a batch, or return a function that does")
        return lambda batches: function(batches if config.devices > 1 else batches[0], **given)

    def checksums(self) -> list[str]:
        """Return a hash of each replica's weights, or none for a user's model."""
        if self._own_step or not self._trainer:
            return []
        return [
            hashlib.sha256(b"".join(each.tobytes() for each in replica)).hexdigest()
            for replica in self._trainer.weights()
        ]


def as_number(loss: Any) -> float | None:
    try:
        number = float(loss.detach() if hasattr(loss, "detach") else loss)
    except (TypeError, ValueError, RuntimeError):
        return None
    return number if math.isfinite(number) else None


def _first_installed() -> str:
    if not (found := [name for name in FRAMEWORKS if importlib.util.find_spec(name)]):
        raise UsageError("--device needs torch, TensorFlow or Paddle, and none is installed")
    return found[0]
