"""Choose the cheapest of the fastest trials."""

from collections.abc import Sequence

from feedbench.commands.tune.safety import Safety
from feedbench.commands.tune.trials import AS_FAST, Tried
from feedbench.experiment.knobs import Knobs
from feedbench.model.units import MIB

_SAME_MEMORY = 1.03, 8 * MIB  # As a factor, and an amount on top.


def is_as_lean(peak: float, other: float) -> bool:
    return peak <= _SAME_MEMORY[0] * other + _SAME_MEMORY[1]


def winner(tried: Sequence[Tried], knobs: Knobs, safety: Safety, accepted: int) -> Tried | None:
    """Return the search's best trial whose risk is accepted, and whose settings never failed."""
    failed = [each.changes for each in tried if not each.works]
    usable = [each for each in tried if not each.confirms and each.changes not in failed]
    return cheapest([each for each in usable if safety.of(each.changes).level <= accepted], knobs)


def cheapest(tried: Sequence[Tried], knobs: Knobs) -> Tried | None:
    """Of those as fast as any, return the least memory, then fewest workers and fewest changes."""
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
