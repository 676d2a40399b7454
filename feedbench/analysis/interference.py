"""Findings that the figures show the host's other work, or feedbench's own cost, not the loader."""

from collections.abc import Iterator

import msgspec

from feedbench.analysis.limits import OTHERS_MATTER, slowest_host
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.result import Result
from feedbench.model.units import counted, duration

_SLOWED = 0.15  # The share of its CPU time that the launch must have lost.
_LEAST_LOST = 0.05  # Cores.
_LONGEST_OVERHEAD_S = 0.003  # Beyond this, time between fetches is not the exchange of messages.


def host_busy(result: Result) -> Iterator[Finding]:
    for host in result.hosts:
        if not (use := host.cpu):
            continue
        least = max(_SLOWED * use.used, _LEAST_LOST)
        causes = []
        if use.others >= OTHERS_MATTER * host.usable_cpus and use.queued >= least:
            causes.append(f"other jobs used {use.others:.2g} cores")
        if use.steal >= max(least, _SLOWED * (use.used + use.others)):
            causes.append(f"the hypervisor took {use.steal:.2g} cores")
        # A launch that is held to its own quota has just the cores that the report says.
        if use.throttled >= least and use.used < (1 - _SLOWED) * host.usable_cpus:
            causes.append(f"the cgroup's quota held back {use.throttled:.2g} cores")
        if causes:
            where = f" on host {host.index}" if len(result.hosts) > 1 else ""
            message = (
                f"While steps were timed{where}, {' and '.join(causes)}, and the loader got "
                f"{use.used:.2g} of {counted(host.usable_cpus, 'core')}. It may be faster than "
                "these figures say: measure again on a quiet host."
            )
            facts = {"host": host.index, **msgspec.structs.asdict(use)}
            yield Finding(Code.HOST_BUSY, "warning", message, facts)


def capacity_is_the_instruments(result: Result) -> bool:
    """Whether the capacity shows feedbench's own cost: more time between fetches than in them."""
    drained_s, host = result.metrics.break_even_step_s, slowest_host(result)
    if not drained_s or not host or host.fetch_s is None:
        return False
    return host.fetch_s < drained_s - host.fetch_s < _LONGEST_OVERHEAD_S


def step_is_the_instruments(result: Result) -> bool:
    """Whether the step is too short to emulate: it overran, though each fetch would fit in it."""
    step_s, wanted_s = result.metrics.step_s, result.scenario.step_time
    fetches = result.series.rank_fetch_s
    if not (step_s and wanted_s and fetches) or result.scenario.device != "emulated":
        return False
    fits = max(fetches) < (1 - result.scenario.host_share) * wanted_s
    return fits and 2 * max(fetches) < step_s and 1.1 * wanted_s < step_s < _LONGEST_OVERHEAD_S


def instrument_limit(result: Result) -> Iterator[Finding]:
    fetches, host = result.series.rank_fetch_s, slowest_host(result)
    if step_is_the_instruments(result):
        fetch_s, step_s = max(fetches), result.metrics.step_s or 0
        effect = "So a step this short cannot be emulated. Use a longer step and a larger batch."
    elif host and capacity_is_the_instruments(result):
        fetch_s, step_s = host.fetch_s or 0, result.metrics.break_even_step_s or 0
        effect = "So the capacity is a lower bound. To compare loaders, use larger batches."
    else:
        return
    message = (
        f"The loader gives a batch in {duration(fetch_s)}, but feedbench itself takes "
        f"{duration(step_s - fetch_s)} a step. {effect}"
    )
    yield Finding(Code.INSTRUMENT_LIMIT, "info", message, {"fetch_s": fetch_s, "step_s": step_s})
