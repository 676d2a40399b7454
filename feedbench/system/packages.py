"""The packages of the running Python. It needs none itself, so another Python can import it."""

import importlib.metadata
import re


def packages() -> dict[str, str]:
    """Return each package's version. Of two installs, take the one that gets imported."""
    found: dict[str, str] = {}
    for name, version in filter(None, map(name_and_version, importlib.metadata.distributions())):
        found.setdefault(name, version)
    return dict(sorted(found.items()))


def name_and_version(distribution: importlib.metadata.Distribution) -> tuple[str, str] | None:
    # Only the head: parsing each package's whole description would take half a second.
    metadata = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    fields = dict(re.findall(r"^(Name|Version): (\S+)", metadata[:2000], re.MULTILINE)[:2])
    return (_normalised(fields["Name"]), fields["Version"]) if len(fields) == 2 else None


def required_cuda_major(distribution: importlib.metadata.Distribution) -> str | None:
    """Return the CUDA major version of the cuDNN that it requires; TensorFlow may name no other."""
    for requirement in distribution.requires or ():
        if found := re.match(r"nvidia-cudnn-cu(\d+)", _normalised(requirement)):
            return found[1]
    return None


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
