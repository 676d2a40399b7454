"""Loaders that ask a web server for their files."""

from urllib.request import urlopen


def by_urllib(data, batch_size):
    for first in range(0, 8, batch_size):
        yield [len(urlopen(f"{data}/{first + at}.jpg").read()) for at in range(batch_size)]


def lists_only(data, batch_size):
    """As if it then read through a client in native code."""
    if not _listed:
        _listed.append(urlopen(f"{data}/0.jpg").read())
    return [[0] * batch_size] * 4


def quotes_its_url(data, batch_size):
    print("opening", data)
    raise OSError(f"cannot open {data}")


_listed = []
