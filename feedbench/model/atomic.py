"""Write output files whole or not at all."""

import os
import uuid
from pathlib import Path

from feedbench.model.errors import UsageError


def check_writable(path: Path, option: str) -> None:
    """Refuse before a run what would fail after it."""
    if os.path.isdir(path):
        raise UsageError(f"{option}: {path} is a folder; name a file")
    if _is_stream(path):
        return
    try:
        probe = _beside(path)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise UsageError(f"{option}: cannot write {path}: {error.strerror}") from None


def write_atomically(path: Path, content: bytes) -> None:
    if _is_stream(path):
        path.write_bytes(content)
        return
    partial = _beside(path)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path.resolve())
    finally:
        partial.unlink(missing_ok=True)


def write_new(path: Path, content: bytes) -> None:
    """Raises `FileExistsError` rather than replace a file."""
    path.touch(exist_ok=False)
    try:
        write_atomically(path, content)
    except OSError:
        path.unlink()
        raise


def _is_stream(path: Path) -> bool:
    """A rename would replace /dev/stdout or a pipe with a plain file."""
    return os.path.exists(path) and not path.is_file()


def _beside(path: Path) -> Path:
    return path.resolve().with_name(f".feedbench-{uuid.uuid4().hex}")
