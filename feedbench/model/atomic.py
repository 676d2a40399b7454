"""Write output files whole or not at all."""

import os
import uuid
from pathlib import Path

from feedbench.model.errors import UsageError


def check_writable(path: Path, option: str) -> None:
    """Raise `UsageError` unless the file can be written, so that no run is made in vain."""
    if os.path.isdir(path):
        raise UsageError(f"{option}: {path} is a folder; name a file")
    if _is_stream(path):
        return
    try:
        probe = _temporary_beside(path)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise UsageError(f"{option}: cannot write {path}: {error.strerror}") from None


def write_atomically(path: Path, content: bytes) -> None:
    if _is_stream(path):
        path.write_bytes(content)
        return
    partial = _temporary_beside(path)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path.resolve())
    finally:
        partial.unlink(missing_ok=True)


def write_new(path: Path, content: bytes) -> None:
    """Write a file that must not exist yet; raise `FileExistsError` if it does."""
    path.touch(exist_ok=False)
    try:
        write_atomically(path, content)
    except OSError:
        path.unlink()
        raise


def _is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device, which a rename would replace with a plain file."""
    return os.path.exists(path) and not path.is_file()


def _temporary_beside(path: Path) -> Path:
    return path.resolve().with_name(f".feedbench-{uuid.uuid4().hex}")
