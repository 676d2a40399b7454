"""Keep generated and decoded datasets in the user's cache folder, safely from any process."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from feedbench.datasets.errors import DatasetError


def cache_folder() -> Path:
    return Path(os.environ.get("FEEDBENCH_CACHE") or user_cache_path("feedbench")).absolute()


def generated(name: str, generate: Callable[[Path], None]) -> Path:
    """Return the cache folder `name`, calling `generate` to fill it unless it is complete.

    It appears by a rename, so an interrupted run leaves no half dataset, and under a lock, so a
    second run waits for the first.
    """
    folder = cache_folder() / name
    try:
        if _is_whole(folder):
            return folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not _is_whole(folder):
                _replace(folder, generate)
    except OSError as error:
        raise DatasetError(
            f"cannot write to {folder}: {error.strerror or error}. "
            "Set FEEDBENCH_CACHE to another folder."
        ) from error
    return folder


def _replace(folder: Path, generate: Callable[[Path], None]) -> None:
    partial = Path(f"{folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        generate(partial)
        for path in filter(Path.is_file, partial.rglob("*")):
            with path.open("rb") as file:
                os.fsync(file.fileno())  # Or a power cut may leave the right size, but no data.
        (partial / ".whole").write_text(_contents_summary(partial))
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _is_whole(folder: Path) -> bool:
    """Whether the folder still has all its files: cache cleaners delete old ones singly."""
    try:
        return (folder / ".whole").read_text() == _contents_summary(folder)
    except FileNotFoundError:
        return False


def _contents_summary(folder: Path) -> str:
    sizes = [path.stat().st_size for path in folder.rglob("[!.]*") if path.is_file()]
    return f"{len(sizes)} files, {sum(sizes)} bytes"
