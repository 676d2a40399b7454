"""List and join places that may be paths or URLs."""

import os

from feedbench.datasets import fields
from feedbench.datasets.errors import DatasetError
from feedbench.datasets.index import listing
from feedbench.datasets.index.listing import Listing
from feedbench.datasets.stores import files, remote, remote_listing
from feedbench.datasets.stores.remote import Access
from feedbench.system.logs import tolerate


def admitted(place: str) -> tuple[str, tuple[Access, ...]]:
    """Return what a user typed without any credentials, and what gives access to it."""
    listing.check_length(place)
    if "://" not in place or os.path.exists(place):
        return place, ()
    url, access = remote.admit(place)
    return url, (access,)


def absolute(place: str) -> str:
    return place if files.is_url(place) else os.path.abspath(os.path.expanduser(place))


def joined(folder: str, name: str) -> str:
    scheme, mark, rest = os.path.join(folder, name).rpartition("://")
    return scheme + mark + os.path.normpath(rest)


def find(place: str) -> Listing:
    return remote_listing.find(place) if files.is_url(place) else listing.find(place)


def files_under(folder: str) -> list[bytes]:
    """Return the files at any depth, or none if there is no such folder."""
    with tolerate(DatasetError):
        return list(find(folder).paths)
    return []


def images_under(folder: str) -> list[bytes]:
    suffixes = tuple(f".{suffix}".encode() for suffix in fields.IMAGE_SUFFIXES)
    if paths := [path for path in find(folder).paths if path.lower().endswith(suffixes)]:
        return paths
    raise DatasetError(f"{folder} holds no image.")
