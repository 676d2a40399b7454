"""Write the files that a command was asked for, and show its report. Runs in the command."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from feedbench.model.errors import UsageError
from feedbench.model.files.atomic import check_writable, descriptor_of, is_stream, write_atomically
from feedbench.model.files.stored import Stored, encode
from feedbench.model.result import Result
from feedbench.report import html, terminal
from feedbench.system.logs import tolerate

_SAVE_CREDIT_S = 60.0  # Saves are skipped only once they are this far over their time budget.


class Outputs:
    """A command's output files. Create it before measuring: it refuses unwritable paths."""

    def __init__(self, **paths: Path | None) -> None:
        self._paths = {kind: path for kind, path in paths.items() if path}
        self._save_at = 0.0
        for kind, path in self._paths.items():
            check_writable(path, f"--{kind}")
        if len({path.resolve() for path in self._paths.values()}) < len(self._paths):
            raise UsageError(f"--{' and --'.join(self._paths)} must name different files")

    @property
    def console(self) -> Console:
        """Where the report goes: stderr if a file takes stdout, so that the file stays valid."""
        return terminal.console(stderr=1 in map(descriptor_of, self._paths.values()))

    def write(self, record: Stored, **renderers: Callable[[], bytes]) -> None:
        """Write the record as `--json`, and each other file from the renderer of its name."""
        for kind, path in self._paths.items():
            try:
                write_atomically(path, encode(record) if kind == "json" else renderers[kind]())
            except OSError as error:
                raise UsageError(f"--{kind}: cannot write {path}: {error.strerror}") from None

    def save_so_far(self, make_record: Callable[[], Stored]) -> None:
        """Update `--json`, in case the command is killed. It takes at most a tenth of the time."""
        path, began = self._paths.get("json"), time.monotonic()
        if path and not is_stream(path) and began >= self._save_at:
            with tolerate(OSError):  # The final write reports the error.
                write_atomically(path, encode(make_record()))
            took_s = time.monotonic() - began
            self._save_at = max(self._save_at, began - _SAVE_CREDIT_S) + 10 * took_s

    @contextmanager
    def restored_on_error(self) -> Iterator[None]:
        """Undo the block's saves if it raises: a refused option must not cost an earlier result."""
        path, earlier = self._paths.get("json"), None
        if not path or is_stream(path):
            yield
            return
        with tolerate(OSError):
            earlier = path.read_bytes()
        saved_at = self._save_at
        try:
            yield
        except BaseException:
            if self._save_at != saved_at:  # The block has saved.
                with tolerate(OSError):
                    if earlier is None:
                        path.resolve().unlink()
                    else:
                        write_atomically(path, earlier)
            raise

    def deliver(
        self, result: Result, headline: str = "", rows: Sequence[tuple[str, str]] = ()
    ) -> None:
        """Write a launch's files, and show its report even if they cannot be written."""
        try:
            self.write(result, html=lambda: html.result_page(result, headline, rows))
        finally:
            terminal.show(result, self.console, headline, rows)
