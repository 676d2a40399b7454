"""What `--storage` makes a request cost. A rank imports this, so it stays light."""

import re
from typing import Any, NamedTuple

from feedbench.model import units
from feedbench.model.errors import UsageError, nearest


class EmulatedStorage(NamedTuple):
    """One request's costs. `bandwidth` is one connection's, and `cpu_s` the client's own work."""

    latency_s: float
    bandwidth: float
    cpu_s: float

    def __str__(self) -> str:
        latency, cpu = (f"{each * 1000:g}ms" for each in (self.latency_s, self.cpu_s))
        return f"latency={latency},bandwidth={self.bandwidth / 1e6:g}MB/s,cpu={cpu}"


# docs/storage.md gives the source of each figure.
PRESETS = {"s3": EmulatedStorage(0.025, 70e6, 0.00015), "nfs": EmulatedStorage(0.002, 120e6, 0.0)}
COSTS = {"latency": "latency_s", "bandwidth": "bandwidth", "cpu": "cpu_s"}
_TIME = re.compile(r"(\d+\.?\d*|\.\d+) ?(us|µs|ms|s)")
_SECONDS = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0}
_MOST_S = 10
_EXAMPLE = "give s3, nfs, or costs such as latency=30ms,bandwidth=80MB/s"


def parse(text: str) -> EmulatedStorage:
    """Return a preset's costs, changed by any that follow it. With no preset, s3's are changed."""
    first, *rest = parts = [part.strip() for part in text.split(",")]
    is_preset = first.lower() in PRESETS
    costs = PRESETS[first.lower() if is_preset else "s3"]
    for part in rest if is_preset else parts:
        name, equals, value = map(str.strip, part.partition("="))
        if not equals:
            raise ValueError(_EXAMPLE)
        if name not in COSTS:
            raise ValueError(f"there is no cost {name!r}. {nearest(name, COSTS)}")
        costs = costs._replace(**{COSTS[name]: (_rate if name == "bandwidth" else _time)(value)})
    return costs


def checked(label: str, value: Any) -> str:
    try:
        parse(value if isinstance(value, str) else "")
    except ValueError as error:
        raise UsageError(f"{label} {value!r}: {error}") from None
    return value


def _time(text: str) -> float:
    match = _TIME.fullmatch(text)
    if not match or (seconds := float(match[1]) * _SECONDS[match[2]]) > _MOST_S:
        raise ValueError(f"{text!r} is not a time such as 30ms, of at most {_MOST_S} s")
    return seconds


def _rate(text: str) -> float:
    # A small b may mean bits, which would be eight times out.
    if not text.endswith("B/s") or (rate := units.parse_size(text.removesuffix("/s"))) < 1000:
        raise ValueError(f"{text!r} is not a rate in bytes such as 80MB/s, of at least 1kB/s")
    return rate
