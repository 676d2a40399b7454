"""Find the open files that forked workers share with their rank."""

import fcntl
import os
from collections.abc import Iterator

from feedbench.model.records import MovedFile
from feedbench.probes.probe import Probe, Recorder
from feedbench.system.logs import tolerate

_MOST_DESCRIPTORS = 64  # Listing more would slow the start of each worker.


class FilesAtFork:
    """Keeps in `paths` the files that were open for reading at the latest fork."""

    def __init__(self, scratch: str) -> None:
        self._not_data = "/dev/", "/proc/", "/sys/", "/memfd:", scratch
        self._positions: dict[int, tuple[str, int]] = {}
        self.paths: tuple[str, ...] = ()
        os.register_at_fork(before=self._list)

    def moved(self) -> Iterator[str]:
        """Yield each file whose position, which the workers share, has moved since the fork."""
        for number, (path, position) in self._positions.items():
            with tolerate(OSError):
                is_same = os.readlink(f"/proc/self/fd/{number}") == path
                if is_same and os.lseek(number, 0, os.SEEK_CUR) != position:
                    yield "a temporary file" if path.endswith(" (deleted)") else path

    def _list(self) -> None:
        paths, self._positions = set[str](), {}
        with tolerate(OSError):
            for number in map(int, os.listdir("/proc/self/fd")[:_MOST_DESCRIPTORS]):
                if not os.path.isfile(link := f"/proc/self/fd/{number}"):
                    continue
                flags, path = fcntl.fcntl(number, fcntl.F_GETFL), os.readlink(link)
                if flags & os.O_ACCMODE != os.O_WRONLY and not path.startswith(self._not_data):
                    paths.add(path)
                    if not flags & os.O_APPEND:  # Workers may share a log.
                        self._positions[number] = path, os.lseek(number, 0, os.SEEK_CUR)
        self.paths = tuple(sorted(paths))


class SharedFiles(Probe):
    def start(self, recorder: Recorder) -> None:
        super().start(recorder)
        self._files = FilesAtFork(recorder.scratch)

    def batch_delivered(self, *_: object) -> None:
        self.recorder.write(*map(MovedFile, self._files.moved()))
