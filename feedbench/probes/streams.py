"""Record whether a stream's workers ask how many they are. It cannot split itself otherwise."""

from feedbench.model.records import WorkersCounted
from feedbench.probes.probe import Probe


class StreamSplits(Probe):
    in_workers = True
    _has_written = False

    def workers_counted(self) -> None:
        if not self._has_written:
            self._has_written = True
            self.recorder.try_to_write(WorkersCounted())
