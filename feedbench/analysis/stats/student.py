"""Student's t distribution.

SciPy has it too, but each release of SciPy needs a recent NumPy, so installing it can replace the
NumPy that training uses. mpmath needs no other package.
"""

import functools
import math
import statistics


@functools.lru_cache(maxsize=4096)
def critical_value(freedom: float, tail: float) -> float:
    """Return the t that is exceeded with the chance `tail`, which is under a half."""
    from mpmath import mp  # Here, since `feedbench run` has no use for it.

    def excess(log_t: float) -> float:
        """On logarithms the curve is nearly straight, so the search takes only a few steps."""
        edge = freedom / (freedom + mp.exp(2 * log_t))
        return mp.log(mp.betainc(freedom / 2, 0.5, 0, edge, regularized=True) / (2 * tail))

    # The normal distribution's value is a little too low, whatever the degrees of freedom.
    start = math.log(-statistics.NormalDist().inv_cdf(tail))
    with mp.workprec(53):  # The precision is global, and a caller may have lowered it.
        return math.exp(mp.findroot(excess, (start, start + 1 / freedom), tol=1e-20))
