"""Read what a DataLoader or a tf.data graph says of itself. Runs in a rank."""

import json
import os
import resource
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any

from feedbench.model.declared import Declared
from feedbench.system.logs import tolerate

_MOST_STAGES = 1000
_MOST_SAMPLERS = 5
_RANDOM_OPS = ("Random", "SampleDistorted", "TruncatedNormal")


def write(declared: Declared, scratch: str) -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # The loader may have set its own.
    with tolerate(OSError):
        Path(scratch, "declared").write_text(json.dumps(declared._replace(descriptor_limit=limit)))


def read(scratch: str) -> Declared:
    with tolerate(OSError, ValueError):
        return Declared(*json.loads(Path(scratch, "declared").read_text()))
    return Declared()


def of_data_loader(loader: Any) -> Declared:
    """Return the settings of a torch or Paddle DataLoader and its samplers."""
    samplers, dataset = list(islice(_samplers(loader), _MOST_SAMPLERS)), loader.dataset
    kinds = {kind for each in samplers for kind in kinds_of(each)}
    stages = getattr(dataset, "pipeline", None)
    resamples = isinstance(stages, list) and any("Resampled" in str(type(s)) for s in stages)
    shuffles = _setting(samplers, bool, "shuffle")
    if kinds & {"RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler"}:
        shuffles = True
    elif kinds & {"SequentialSampler", "SequenceSampler"} and shuffles is None:
        shuffles = False
    return Declared(
        batch_size=_setting([loader, *samplers], int, "batch_size"),
        workers=loader.num_workers,
        persistent=bool(_setting([loader], bool, "persistent_workers", "_persistent_workers")),
        is_stream=is_stream(dataset),
        shuffles=None if is_stream(dataset) else shuffles,
        replaces=resamples or "WeightedRandomSampler" in kinds,
        shares=_setting(samplers, int, "num_replicas", "nranks") or 1,
    )


def with_lengths(declared: Declared, loader: Any) -> Declared:
    """Add the dataset's lengths, which may be slow to ask for."""
    with tolerate(Exception):  # Any __len__ may refuse.
        samplers = list(islice(_samplers(loader), _MOST_SAMPLERS))
        to_cover = None if any(map(_chooses_part, samplers)) else len(loader.dataset)
        whole = None if declared.is_stream else len(subsets(loader.dataset)[-1])
        return declared._replace(dataset_length=whole, to_cover=to_cover)
    return declared


def of_source(source: Any) -> dict[str, Any]:
    """Return the fields that the function's result shows: its length, and a tf.data graph's."""
    found: dict[str, Any] = {}
    with tolerate(Exception):  # Any __len__ may refuse.
        found["batches"] = len(source)
    dataset: Any = source if hasattr(source, "_inputs") else getattr(source, "dataset", None)
    if not hasattr(dataset, "_inputs"):
        return found
    with tolerate(Exception):  # These are TensorFlow's private names.
        stages = [dataset]
        for _, stage in zip(range(_MOST_STAGES), stages, strict=False):
            stages += stage._inputs()
        caches, shuffles, shards = (
            [each for each in stages if f"{kind}Dataset" in type(each).__name__]
            for kind in ("Cache", "Shuffle", "Shard")
        )
        found["memory_cache"] = any(not each._filename.numpy() for each in caches)
        found["shuffles"] = bool(shuffles) or None
        if all(len(each._inputs()) < 2 for each in stages):
            found["shares"] = prod(int(each._num_shards) for each in shards)
        found["repeated_file"] = next(filter(None, map(_repeated_file, stages)), None)
        found["random_map"] = any(map(_maps_at_random, stages))
    return found


def kinds_of(value: Any) -> set[str]:
    """Return the names of its class and bases, which torch and Paddle mostly share."""
    return {kind.__name__ for kind in type(value).__mro__}


def is_stream(dataset: Any) -> bool:
    return "IterableDataset" in kinds_of(dataset)


def subsets(dataset: Any) -> list[Any]:
    """Return the dataset, and each that it is a Subset of."""
    return [dataset, *subsets(dataset.dataset)] if "Subset" in kinds_of(dataset) else [dataset]


def _samplers(loader: Any) -> Iterator[Any]:
    sampler = getattr(loader, "batch_sampler", None)
    if sampler is None:  # Not `or`, which would ask for its length.
        sampler = getattr(loader, "sampler", None)
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "sampler", None)


def _setting(holders: list[Any], kind: type, *names: str) -> Any:
    values = (getattr(holder, name, None) for holder in holders for name in names)
    return next((value for value in values if type(value) is kind), None)


def _chooses_part(sampler: Any) -> bool:
    """Whether a sampler was told to leave samples out, as for a split or a shorter epoch."""
    named = kinds_of(sampler) & {"SubsetRandomSampler", "WeightedRandomSampler", "list", "range"}
    return bool(named or getattr(sampler, "_num_samples", None) or hasattr(sampler, "__array__"))


def _repeated_file(stage: Any) -> str | None:
    """Return a file that it lists twice, as overlapping patterns do, unless it repeats them all."""
    stage = getattr(stage, "_filenames", stage)  # A TextLineDataset lists no input.
    tensors = stage._tensors if "TensorSliceDataset" in type(stage).__name__ else []
    if len(tensors) != 1 or tensors[0].dtype.name != "string" or tensors[0].shape.rank != 1:
        return None
    counts = Counter(tensors[0].numpy().tolist())
    [(name, most)] = counts.most_common(1)
    return os.fsdecode(name) if most > min(counts.values()) and os.path.isfile(name) else None


def _maps_at_random(stage: Any) -> bool:
    if not hasattr(stage, "_map_func"):
        return False
    function = stage._map_func.function
    given = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    if all(each.dtype.is_integer and each.shape.rank == 0 for each in given):
        return False  # It makes data up from an index.
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    return any(word in node.op for node in nodes for word in _RANDOM_OPS)
