"""Read and write sizes, times and counts."""

import math
import re

MIB = 2**20

_SIZES = ("TiB", 2**40, 2), ("GiB", 2**30, 2), ("MiB", 2**20, 0), ("KiB", 2**10, 0)
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Return the bytes in `2GiB` or `2Gi` (powers of 1024), or `2GB` or `2G` (powers of 1000)."""
    match = _SIZE.fullmatch(text.strip()) if len(text) < 32 else None
    if not match:
        raise ValueError(f"{text!r} is not a size such as 512MiB or 2GiB")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def size(count: float) -> str:
    for unit, scale, digits in _SIZES:
        if count >= scale:
            digits = max(digits, int(count < 9.95 * scale))
            return f"{count / scale:,.{digits}f} {unit}"
    return f"{count:.0f} B"


def container_size(need: float) -> str:
    """Return a size as docker spells it, rounded up to a power of two."""
    mib = 2 ** math.ceil(math.log2(max(need, 2**26) / 2**20))
    return f"{mib // 1024}g" if mib >= 1024 else f"{mib}m"


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 0.9995 else (seconds * 1000, "ms")
    digits = 0 if value >= 99.95 or value == 0 else 1 if value >= 9.995 else 2 if value >= 1 else 3
    return f"{value:,.{digits}f} {unit}"


def long_time(seconds: float) -> str:
    for unit, scale in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * scale:
            return f"{seconds / scale:,.0f} {unit}"
    return duration(seconds)


def counted(count: float, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("tch", "nch", "s")) else "s")
    return f"{count:,.10g} {noun if count == 1 else plural}"
