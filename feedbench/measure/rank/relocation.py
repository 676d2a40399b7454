"""Import a repository's code from a checkout of another commit.

An editable install or PYTHONPATH points at the working tree. Left alone, they would have every
commit measure today's code.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from feedbench.system.imports import find_after


class Relocation:
    def __init__(self, repository: str, checkout: str) -> None:
        self._repository = os.path.realpath(repository)
        self._checkout = os.path.realpath(checkout)

    def install(self) -> None:
        sys.path[:] = [self.moved(entry) or entry for entry in sys.path]
        if entries := os.environ.get("PYTHONPATH"):  # For any Python that the loader starts.
            moved = (self.moved(entry) or entry for entry in entries.split(os.pathsep))
            os.environ["PYTHONPATH"] = os.pathsep.join(moved)
        sys.meta_path.insert(0, self)

    def moved(self, path: str) -> str | None:
        """Return a path's twin in the checkout; `None` outside the repository, or for a venv."""
        real = os.path.realpath(path)
        in_checkout = Path(real).is_relative_to(self._checkout)
        if in_checkout or not Path(real).is_relative_to(self._repository):
            return None
        moved = str(Path(self._checkout, os.path.relpath(real, self._repository)))
        installed = {"site-packages", "dist-packages"} & set(real.split(os.sep))
        only_linked = os.path.realpath(moved) == real  # The checkout links to untracked files.
        return None if installed or only_linked else moved

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:  # A submodule is looked for where its package was found.
            return None
        if not (spec := find_after(self, name, None)):
            return None
        places = spec.submodule_search_locations or [str(spec.origin) if spec.has_location else ""]
        moved = next(filter(None, (self.moved(place) for place in places if place)), None)
        if not moved:
            return spec
        folder = os.path.dirname(moved)
        if not (own := PathFinder.find_spec(name, [folder])):
            raise ModuleNotFoundError(f"No module named {name!r} in this commit", name=name)
        if folder not in sys.path:
            sys.path.insert(0, folder)  # Spawned workers get the path, and not this finder.
        return own
