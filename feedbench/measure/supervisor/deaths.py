"""The findings for a process that died, in the same words for a run and for a watched job.

A status is as in `subprocess`: a negative one is the signal that ended the process.
"""

import signal

from feedbench.model import units
from feedbench.model.codes import Code
from feedbench.model.findings import Finding

_FATAL = {
    signal.SIGKILL,
    signal.SIGSEGV,
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGILL,
    signal.SIGFPE,
}


def is_fatal(status: int) -> bool:
    return -status in _FATAL


def how(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-status, 'a signal')} (signal {-status})"


def status_evidence(status: int) -> dict[str, int]:
    return {"signal": -status} if status < 0 else {"exit_status": status}


def died(who: str, pid: int, status: int, peak: int | None, output: str) -> Finding:
    if status == -signal.SIGKILL:
        held = f" and the run's peak was {units.size(peak)}" if peak else ""
        advice = (
            f"The kernel reports no out-of-memory kill{held}, so look for another sender: "
            "a scheduler, a watchdog or the loader itself."
        )
    else:
        advice = "Run the loader with no workers to find the sample that does it."
    evidence = {"pid": pid, "output": output, **status_evidence(status)}
    return Finding(
        Code.WORKER_DIED, "error", f"{who} (pid {pid}) {how(status)}. {advice}", evidence
    )


def over_limit(used: int, limit: int, explicit: bool) -> Finding:
    source = "--memory-limit" if explicit else "what this host has free"
    message = (
        f"The processes reached {units.size(used)}, past {source} ({units.size(limit)}), "
        "and were stopped. Lower its workers, prefetch, shuffle buffer or cache."
    )
    return Finding(
        Code.OUT_OF_MEMORY, "error", message, {"memory_bytes": used, "limit_bytes": limit}
    )


def kernel_killed(who: str, pid: int, peak: int | None) -> Finding:
    message = (
        f"{who} (pid {pid}) was killed as the kernel's count of out-of-memory kills rose; the "
        f"run's peak was {units.size(peak or 0)}. Use less memory, or give the job more."
    )
    return Finding(Code.OUT_OF_MEMORY, "error", message, {"pid": pid, "memory_bytes": peak})


def shm_full(size: int, output: str) -> Finding:
    message = (
        f"/dev/shm ({units.size(size)}) had no room for the workers' batches. Enlarge it (docker "
        f"run --shm-size {units.container_size(8 * size)}), or lower the workers, prefetch or "
        "batch size."
    )
    return Finding(Code.SHM_FULL, "error", message, {"shm_bytes": size, "output": output})
