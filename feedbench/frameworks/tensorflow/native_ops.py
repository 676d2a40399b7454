"""Time tf.data's native ops, from the statistics that its autotuner keeps of each iterator."""

import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from feedbench.model.records import StageKey, TimedTask
from feedbench.system.logs import tolerate

MOST_STAGES = 1000
_CALLBACKS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_TRIVIAL = {*_CALLBACKS, "Cast", "Const", "EnsureShape", "Fill", "Identity", "NoOp", "Pack"}
_TRIVIAL |= {"Placeholder", "Reshape", "Shape", "StridedSlice"}


class NativeOps:
    """Reports what each op of one iterator has spent, at batches 4, 8, 16 and so on."""

    def __init__(self, dataset: Any, iterator: Any) -> None:
        self._dataset, self._iterator = dataset, iterator
        self._batches = self._samples = 0
        self._before: dict[int, tuple[int, int]] | None = None

    def after_batch(self, samples: int) -> list[TimedTask]:
        self._batches, self._samples = self._batches + 1, self._samples + samples
        tasks: list[TimedTask] = []
        if self._batches > 1 and self._batches.bit_count() == 1:
            with tolerate(Exception):  # Without autotuning there are no statistics.
                tasks += self._since_last_time()
            if not any(each.calls for each in tasks):  # It was only peeked at, and feeds nothing.
                tasks = []
            self._samples = 0
        return tasks

    def _since_last_time(self) -> Iterator[TimedTask]:
        model = sys.modules["tensorflow"].data.experimental.get_model_proto(self._iterator)
        nodes = _main_chain(model)
        maps = [each for each in _stages(self._dataset) if hasattr(each, "_map_func")]
        maps = [
            each
            for each in maps
            if "Map" in type(each).__name__ and "Flat" not in type(each).__name__
        ]
        runs_map = [node.id for node in nodes if "Map" in node.name and "Flat" not in node.name]
        functions = dict(zip(runs_map, maps, strict=True)) if len(maps) == len(runs_map) else {}
        now = {node.id: (node.processing_time, node.num_elements) for node in model.nodes.values()}
        before, self._before = self._before, now
        if before is None:
            return
        # An interleave's files and the like come and go, so all of one name are added up.
        totals: dict[Any, list[Any]] = {}
        on_chain = {node.id: at for at, node in enumerate(reversed(nodes))}
        for node in model.nodes.values():
            place, tokens = _describe(functions.get(node.id), node.name)
            key = f"op {on_chain.get(node.id, -1) + 1:04} {node.name}"
            spent_ns, made = map(int.__sub__, now[node.id], before.get(node.id, (0, 0)))
            if place:
                total = totals.setdefault(key, [place, tokens, 0, 0])
                total[2:] = total[2] + spent_ns, total[3] + made
        for key, (place, tokens, spent_ns, made) in sorted(totals.items()):
            at, spent = time.monotonic(), [(place, max(0, spent_ns) / 1e9, 0.0, 0.0)]
            yield TimedTask(
                key, os.getpid(), 0, at, at, self._samples, spent, calls=made, includes=tokens
            )


def _main_chain(model: Any) -> list[Any]:
    """Return the nodes from the output to the source, by each one's first input."""
    nodes = [model.nodes[model.output]]
    while nodes[-1].inputs and len(nodes) < MOST_STAGES:
        nodes.append(model.nodes[nodes[-1].inputs[0]])
    return nodes


def _stages(dataset: Any) -> Iterator[Any]:
    while dataset is not None:
        yield dataset
        dataset = next(iter(dataset._inputs()), None)


def _describe(stage: Any, name: str) -> tuple[StageKey | None, tuple[str, ...]]:
    """Return a node's stage, if it does more than call Python, and the tracks of those calls."""
    if stage is None:
        return None if name == "Generator" else StageKey(name, kind="native"), ()
    wrapper = stage._map_func
    operations = wrapper.function.graph.get_operations()
    tokens = tuple(
        each.get_attr("token").decode() for each in operations if each.type in _CALLBACKS
    )
    if tokens and {each.type for each in operations} <= _TRIVIAL:
        return None, ()
    function = getattr(wrapper._func, "func", wrapper._func)
    function = getattr(function, "python_function", function)
    if not (code := getattr(function, "__code__", None)):
        return StageKey(type(function).__name__, kind="native"), tokens
    return StageKey(code.co_name, code.co_filename, code.co_firstlineno, "native"), tokens
