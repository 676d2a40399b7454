"""The packages of the running Python. It needs none itself, so another Python can import it."""

import importlib.metadata
import re


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def packages() -> dict[str, str]:
    """Where two installs of a package are on the path, the first is the one that gets imported."""
    found: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        # Only the head: parsing each package's whole description would take half a second.
        metadata = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        fields = dict(re.findall(r"^(Name|Version): (\S+)", metadata[:2000], re.MULTILINE)[:2])
        if len(fields) == 2:
            found.setdefault(normalised(fields["Name"]), fields["Version"])
    return dict(sorted(found.items()))
