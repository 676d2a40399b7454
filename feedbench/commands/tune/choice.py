"""Choose the cheapest of the fastest trials."""

from feedbench.commands.tune.safety import Safety
from feedbench.commands.tune.trials import AS_FAST, Tried
from feedbench.model.units import MIB

_SAME_MEMORY = 1.03, 8 * MIB  # As a factor, and an amount on top.


def is_as_lean(peak: float, other: float) -> bool:
    return peak <= _SAME_MEMORY[0] * other + _SAME_MEMORY[1]


def winner(safety: Safety, accepted: int) -> Tried | None:
    """Return the best trial of the search whose risk is accepted, and whose settings never failed.

    Among the fastest, that has the least memory, then the fewest workers and changes.
    """
    knobs, tried = safety.knobs, safety.tried
    failed = [each.changes for each in tried if not each.works]
    tried = [each for each in tried if not each.confirms and each.changes not in failed]
    tried = [each for each in tried if safety.of(each.changes).level <= accepted]
    if not tried:
        return None
    tried = [each for each in tried if each.is_fed] or tried
    top = max(each.speed for each in tried)
    fast = [each for each in tried if each.speed * AS_FAST >= top]
    least = min(each.peak for each in fast)
    return min(
        (each for each in fast if is_as_lean(each.peak, least)),
        key=lambda each: (knobs.workers_in(each.changes) or 0, len(each.changes), each.peak),
    )
