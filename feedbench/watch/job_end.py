"""Why a watched job, or a worker of it, died."""

import signal

from msgspec.structs import replace

from feedbench.measure.supervisor import deaths
from feedbench.model import units
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.watch.record import Death, Record

_SMALL_SHM = 2**30
_ECHO_S = 120.0  # A job can take this long to fail after it loses a worker.


def findings(record: Record, limit: int | None) -> list[Finding]:
    if record.over_limit and limit:
        return [deaths.over_limit(record.over_limit, limit, explicit=True)]
    end, lost = record.end, list(record.worker_deaths)
    if not end or not (end.status or end.oom_kill):
        return _survived(lost, record.peak) + _unknown_end(end)
    recent = [each for each in lost if each.at > end.at - _ECHO_S]
    status = end.status or 0
    if recent and (status > 0 or end.status is None or -status == signal.SIGABRT):
        # Launchers kill the other workers after the first, so the earliest is the cause.
        cause = next((each for each in recent if each.oom_kill), recent[0])
        found = _explained("A worker", cause, record.peak)
        message = f"{found.message} The job then {_how(status)}."
        evidence = found.evidence | {"job_status": end.status}
        earlier = [each for each in lost if each not in recent]
        return [
            replace(found, message=message, evidence=evidence),
            *_survived(earlier, record.peak),
        ]
    if not deaths.is_fatal(status) and {-status, status - 128} & record.signals:
        message = f"The job {_how(status)} after watch was sent that signal too."
        cause_found = Finding(Code.INTERRUPTED, "error", message, {"job_status": status})
    else:
        cause_found = _explained("The job", end, record.peak)
    found_all = [cause_found, *_survived([d for d in lost if d.at < end.at - 1], record.peak)]
    if record.unknown_ends and cause_found.code == Code.WORKER_DIED and status > 0:
        message = (
            f"How {units.counted(record.unknown_ends, 'worker')} ended is not known: the parent "
            "took the status first. The job's own output may say."
        )
        found_all.append(Finding(Code.NOT_CHECKED, "info", message, {"check": "worker-exits"}))
    return found_all


def _explained(who: str, death: Death, peak: int | None) -> Finding:
    status = death.status or 0
    size, free = death.shm or (0, 0)
    bus_error = signal.SIGBUS in (-status, status - 128)
    least_share = 0.1 if bus_error else 0.01
    who += f" named {death.name}" * bool(death.name and who != "The job")
    if death.oom_kill:
        found = deaths.kernel_killed(who, death.pid, peak)
        if status != -signal.SIGKILL:
            message = (
                f"{who} (pid {death.pid}) {_how(status)} as the kernel's count of out-of-memory "
                "kills in its cgroup rose. Which process was killed is not known; `dmesg` names "
                "it. Use less memory, or give the job more."
            )
            found = replace(found, message=message)
    elif (bus_error or status > 0) and free < max(death.batch_bytes, least_share * size):
        found = deaths.shm_full(size, "")
        seen = f"{who} (pid {death.pid}) {_how(status)} with {units.size(free)} free in /dev/shm."
        evidence = found.evidence | {"shm_free_bytes": free}
        found = replace(found, message=f"{seen} {found.message}", evidence=evidence)
    elif status == -signal.SIGKILL and death.oom_kill is not None:
        found = deaths.died(who, death.pid, status, peak, "")
    else:
        message = f"{who} (pid {death.pid}) {_how(status)}. {_advice(status, size)}"
        found = Finding(Code.WORKER_DIED, "error", message)
    facts = {key: value for key, value in found.evidence.items() if key != "output"}
    facts |= {"pid": death.pid, "at_s": round(death.at, 3)}
    if status:
        facts |= deaths.status_evidence(status)
    return replace(found, evidence=facts)


def _advice(status: int, shm_bytes: int) -> str:
    if status == -signal.SIGKILL:
        return "Its cgroup's out-of-memory count cannot be read; `dmesg` would show such a kill."
    if status == -signal.SIGBUS:
        return (
            f"/dev/shm ({units.size(shm_bytes)}) was not seen full, but one large batch can fill "
            "it between two readings. Otherwise, look for a mapped file that was cut short."
        )
    if deaths.is_fatal(status):
        return "Native code crashed; set PYTHONFAULTHANDLER=1 to see where."
    if status == -signal.SIGPIPE:
        return "Whatever was reading its output had closed the pipe."
    if status < 0:
        return "The signal did not come through watch; look in the scheduler's log for a sender."
    advice = "No kill for lack of memory was seen; its own output should say why."
    if 0 < shm_bytes <= _SMALL_SHM:
        advice += f" If that is 'No space left', enlarge /dev/shm ({units.size(shm_bytes)})."
    return advice


def _survived(lost: list[Death], peak: int | None) -> list[Finding]:
    """One warning for each kind of death that did not end the job."""
    kinds: dict[str, list[Finding]] = {}
    for death in lost:
        found = _explained("A worker", death, peak)
        kinds.setdefault(found.code, []).append(found)
    return [
        replace(
            first,
            severity="warning",
            message=f"{first.message} The job went on."
            + f" At least {len(others)} more died like it." * bool(others),
            evidence=first.evidence | {"deaths": 1 + len(others)},
        )
        for first, *others in kinds.values()
    ]


def _unknown_end(end: Death | None) -> list[Finding]:
    if not end or end.status is not None:
        return []
    message = (
        "The job ended, but its parent took the exit status first, so it may have failed. Start "
        "it under watch to be sure of the status."
    )
    return [Finding(Code.NOT_CHECKED, "info", message, {"check": "exit-status"})]


def _how(status: int) -> str:
    return deaths.how(status) if status else "ended"
