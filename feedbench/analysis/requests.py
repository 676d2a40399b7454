"""Tell from a launch's requests how many it should have in flight."""

import math

from feedbench.model.result import Result

MOST_IN_FLIGHT = 1024
_HEADROOM = 1.25  # Requests vary, and a batch waits for its slowest.
_MATTERS = 0.1  # Of a step.


def waits_for_requests(result: Result) -> bool:
    """Whether samples come from requests, not a cache, and waiting for them slows a step."""
    metrics, scenario = result.metrics, result.scenario
    served = sum(host.requests.samples for host in result.hosts if host.requests)
    if not (metrics.request_wait_s_per_sample and metrics.step_s and metrics.samples):
        return False
    waits_s = (
        metrics.request_wait_s_per_sample * (scenario.batch_size or 1) * scenario.gpus_per_rank
    )
    return served >= 0.9 * metrics.samples and waits_s > _MATTERS * metrics.step_s


def in_flight_needed(result: Result) -> int | None:
    """Return the requests that each rank must have under way to keep up, by Little's law."""
    metrics, scenario = result.metrics, result.scenario
    if not (metrics.requests_per_sample and metrics.request_s and scenario.step_time):
        return None
    samples_per_s = (scenario.batch_size or 1) * scenario.gpus_per_rank / scenario.step_time
    needed = samples_per_s * metrics.requests_per_sample * metrics.request_s
    return min(MOST_IN_FLIGHT, math.ceil(_HEADROOM * needed))
