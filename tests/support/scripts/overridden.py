"""Apply a trial's overrides to a loader of each framework, and print what each then did."""

import json
import os
import sys
import tempfile
import threading
import time

from feedbench.frameworks import events, registry
from feedbench.measure.protocol import Assignment
from feedbench.measure.rank.passes import Passes
from feedbench.model.recording import RecordSet
from feedbench.model.records import WorkersCounted
from feedbench.model.scenario import Scenario
from feedbench.probes import probe
from feedbench.probes.streams import StreamSplits


def seen(make_loader, values, summary):
    scratch = tempfile.mkdtemp(dir=sys.argv[2])
    scenario = Scenario(target="", module="", function="", overrides=values)
    events._handlers.clear()
    registry.listen(passes := Passes(Assignment(scenario, 0, {}, {}, scratch)))
    probe.start([StreamSplits()], probe.Recorder(scratch))
    loader = make_loader()
    epochs = [summary(loader)]
    passes.settle(None)
    epochs.append(summary(loader))
    records = RecordSet(probe.recorded(scratch))
    splits = {"splits_stream": bool(records.of(WorkersCounted))}
    print(json.dumps([records.loader._asdict() | splits, *epochs]))


def pids(loader):
    return sorted({int(batch[0]) for batch in loader} - {os.getpid()})


def data_loaders(data):
    class Pids(data.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return os.getpid()

    class Stream(data.IterableDataset):
        def __init__(self, splits):
            self.splits = splits

        def __iter__(self):
            info = data.get_worker_info()
            return iter(range(info.id, 6, info.num_workers) if self.splits else range(6))

    seen(lambda: data.DataLoader(Pids()), {"num_workers": 3, "persistent_workers": True}, pids)
    seen(lambda: data.DataLoader(Pids(), num_workers=2), {"most_workers": 1}, pids)
    for splits in (True, False):
        seen(
            lambda splits=splits: data.DataLoader(Stream(splits)),
            {"num_workers": 2},
            lambda loader: sum(1 for _ in loader),
        )


def tf_data(tf):
    def thread(_):
        time.sleep(0.01)
        return threading.get_native_id()

    def build():
        return tf.data.Dataset.range(48).map(lambda x: tf.numpy_function(thread, [x], tf.int64), 16)

    size = 1 if len(os.sched_getaffinity(0)) > 4 else 8
    values = {"threading.private_threadpool_size": size}
    seen(build, values, lambda each: len({*map(int, each.as_numpy_iterator())}) == size)


framework = __import__(sys.argv[1])
if sys.argv[1] == "tensorflow":
    tf_data(framework)
else:
    data_loaders(framework.utils.data if sys.argv[1] == "torch" else framework.io)
