"""Write output files whole or not at all."""

import os
import re
import uuid
from pathlib import Path

from feedbench.model.errors import UsageError


def check_writable(path: Path, option: str) -> None:
    """Raise `UsageError` unless the file can be written, so that no run is made in vain."""
    if os.path.isdir(path):
        raise UsageError(f"{option}: {path} is a folder; name a file")
    if is_stream(path):
        return
    try:
        probe = _temporary_beside(path)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise UsageError(f"{option}: cannot write {path}: {error.strerror}") from None


def write_atomically(path: Path, content: bytes) -> None:
    if (descriptor := descriptor_of(path)) is not None:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(content)
        return
    if is_stream(path):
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


def is_stream(path: Path) -> bool:
    """Whether it must be written in place: a pipe, a device, or a file that the shell has open."""
    return descriptor_of(path) is not None or (os.path.exists(path) and not path.is_file())


def descriptor_of(path: Path) -> int | None:
    """Return the descriptor that it names, as /dev/stdout, /dev/fd/3 or a redirect's file does.

    Writing there keeps the shell's `>>`. Opening the path again would empty the file.
    """
    named = re.findall(r"^/(?:dev|proc/self)/fd/(\d{1,9})$", os.path.abspath(path))
    for descriptor in (*map(int, named), 1, 2):
        opened = f"/dev/fd/{descriptor}"
        if os.path.exists(opened) and os.path.exists(path) and path.samefile(opened):
            return None if path.samefile(os.devnull) else descriptor
    return None


def _temporary_beside(path: Path) -> Path:
    return path.resolve().with_name(f".feedbench-{uuid.uuid4().hex}")
