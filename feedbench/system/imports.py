"""Act on a module as it is imported, without importing it."""

import sys
from collections.abc import Callable, Collection, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

Execute = Callable[[], None]


class ImportHook:
    """While in `sys.meta_path`, it has `around(name, execute)` run each of the named modules."""

    def __init__(self, names: Collection[str], around: Callable[[str, Execute], None]) -> None:
        self._names = names
        self._around = around

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = find_after(self, name, path) if name in self._names else None
        if spec and isinstance(loader := spec.loader, SourceFileLoader):
            execute = loader.exec_module
            vars(loader)["exec_module"] = lambda new: self._around(name, partial(execute, new))
        return spec


def find_after(finder: Any, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """Return the module that Python would find if this finder passed."""
    later = sys.meta_path[sys.meta_path.index(finder) + 1 :]
    specs = (each.find_spec(name, path) for each in later if hasattr(each, "find_spec"))
    return next(filter(None, specs), None)


def when_imported(names: Collection[str], call: Callable[[str], object]) -> None:
    """Call it with each name: at once if that module is imported, or else as soon as it is."""

    def execute_and_call(name: str, execute: Execute) -> None:
        execute()
        call(name)

    sys.meta_path.insert(0, ImportHook(names, execute_and_call))
    for name in names:
        if name in sys.modules:
            call(name)
