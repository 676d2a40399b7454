"""Find a framework's packages and unmet requirements from their metadata, in the command."""

import base64
import csv
import hashlib
import importlib.machinery
import importlib.metadata
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from feedbench.frameworks.registry import FRAMEWORKS
from feedbench.measure.installs.snapshot import Install, Unmet
from feedbench.system.logs import tolerate
from feedbench.system.packages import name_and_version, required_cuda_major

_MAX_HASHED_BYTES = 2**20  # Builds of a large library differ in size.


class _Package(NamedTuple):
    name: str
    version: str
    folder: str
    source: importlib.metadata.Distribution

    def record(self) -> dict[str, tuple[str, str]]:
        """Return each file's digest and size. `Distribution.files` hides files that are gone."""
        rows = csv.reader((self.source.read_text("RECORD") or "").splitlines())
        return {row[0]: (row[1], row[2]) for row in rows if len(row) == 3 and row[1]}

    def requirements(self) -> Iterator[Requirement]:
        for text in self.source.requires or ():
            with tolerate(InvalidRequirement):
                yield Requirement(text)


class Packages:
    """Every package on the path, in order, including several installs under one name."""

    def __init__(self) -> None:
        self._all: list[_Package] = []
        for source in importlib.metadata.distributions():
            if named := name_and_version(source):
                found = _Package(*named, os.path.realpath(str(source.locate_file(""))), source)
                if all(found[:3] != each[:3] for each in self._all):  # lib64 may link to lib.
                    self._all.append(found)

    def has(self, framework: str) -> bool:
        spec = importlib.machinery.PathFinder.find_spec(framework)
        return bool(spec and spec.origin) or bool(self._providers(framework))

    def installs(self, framework: str) -> list[Install]:
        providers = self._providers(framework)
        if not providers:
            return []
        spec = importlib.machinery.PathFinder.find_spec(framework)
        first = providers[0].folder
        # An editable install has its files elsewhere, so its import says nothing of its folder.
        in_place = any(Path(each.folder, framework).is_dir() for each in providers)
        if spec and spec.origin and in_place:
            first = os.path.realpath(Path(spec.origin).parent.parent)
        together = [each for each in providers if each.folder == first]
        return [
            Install(
                name=each.name,
                version=each.version,
                folder=each.folder,
                shadowed=each not in together,
                overwritten=each in together and _overwritten(each, together, framework),
            )
            for each in sorted(providers, key=lambda each: (each not in together, each[:2]))
        ]

    def unmet(self, framework: str, installs: list[Install]) -> list[Unmet]:
        """Return the unmet requirements of the framework and, in turn, of all that it needs."""
        roots = [each for each in installs if not each.shadowed and not each.overwritten]
        current: dict[str, _Package] = {each.name: each for each in reversed(self._all)}
        current |= {root.name: self._package(root) for root in roots}
        names = [*(root.name for root in roots), *FRAMEWORKS[framework].companions]
        waiting = [(name, "") for name in names if name in current]
        seen, unmet = set(waiting), []
        while waiting:
            name, extra = waiting.pop(0)
            for needed in current[name].requirements():
                if needed.marker and not needed.marker.evaluate({"extra": extra}):
                    continue
                found = current.get(canonicalize_name(needed.name))
                if not found or not _satisfies(found.version, needed):
                    owner = f"{name} {current[name].version}"
                    version = found.version if found else None
                    unmet.append(Unmet(owner, f"{needed.name}{needed.specifier}", version))
                if found:
                    new = {(found.name, each) for each in ("", *needed.extras)} - seen
                    seen |= new
                    waiting += sorted(new)
        return list(dict.fromkeys(unmet))

    def cuda_major(self, install: Install) -> str | None:
        return required_cuda_major(self._package(install).source)

    def _package(self, install: Install) -> _Package:
        key = (install.name, install.version, install.folder)
        return next(each for each in self._all if each[:3] == key)

    def _providers(self, framework: str) -> list[_Package]:
        named = [
            each for each in self._all if re.fullmatch(FRAMEWORKS[framework].providers, each.name)
        ]
        # On some platforms `tensorflow` has no files, and only requires the package that has.
        real = [
            each
            for each in named
            if not (files := each.record())
            or any(path.startswith(f"{framework}/") for path in files)
        ]
        return real or named


def _overwritten(package: _Package, together: list[_Package], framework: str) -> bool | None:
    """Whether another package replaced its files, judged by those whose RECORD entries differ."""
    if len(together) == 1:
        return False
    ours = package.record()
    contested = {
        path
        for other in together
        for path, entry in other.record().items()
        if path.startswith(f"{framework}/") and ours.get(path, entry) != entry
    }
    if not contested:
        return None
    return not all(_is_as_recorded(Path(package.folder, path), *ours[path]) for path in contested)


def _is_as_recorded(path: Path, digest: str, size: str) -> bool:
    algorithm, _, expected = digest.partition("=")
    try:
        if size and path.stat().st_size != int(size):
            return False
        if path.stat().st_size > _MAX_HASHED_BYTES:
            return True
        actual = hashlib.new(algorithm, path.read_bytes()).digest()
    except (OSError, ValueError):
        return False
    return expected in (base64.urlsafe_b64encode(actual).decode().rstrip("="), actual.hex())


def _satisfies(version: str, needed: Requirement) -> bool:
    try:
        return needed.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True  # It cannot be compared, so it is not reported.
