"""Write a figure, and its interval, with enough digits to mean something."""

import math

from feedbench.model.files.comparison import Estimate

_LEAST_SHOWN = 1e-9


def number(value: float) -> str:
    return f"{value:,.{_decimals(value)}f}"


def with_interval(found: Estimate, unit: str = "", decimals: int | None = None) -> str:
    """Return "12.3 (11.9 to 12.8)", with the unit after the first number.

    Ends that look equal get one more decimal. If they still do, the interval is left out.
    """
    least = _decimals(found.value) if decimals is None or found.value < 0.1 else decimals
    if found.low is not None and found.high is not None:
        for digits in (least, least + 1):
            value, low, high = (f"{n:,.{digits}f}" for n in (found.value, found.low, found.high))
            if low != high:
                return f"{value}{unit} ({low} to {high})"
    return f"{found.value:,.{least}f}{unit}"


def _decimals(value: float) -> int:
    """Return the decimals that give three significant digits, or none for next to nothing."""
    if abs(value) < _LEAST_SHOWN:
        return 0
    return max(0, 2 - math.floor(math.log10(abs(float(f"{value:.3g}")))))
