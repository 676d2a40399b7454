"""Find where a slow loader's time goes. Runs in the command."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from feedbench.analysis.speed import is_input_bound
from feedbench.diagnose.experiments import Experiments
from feedbench.measure.supervisor.diagnostics import find_profiler
from feedbench.model.codes import Code
from feedbench.model.evidence import Evidence
from feedbench.model.findings import Finding
from feedbench.model.frames import LIBRARY
from feedbench.model.result import Result
from feedbench.pipelines.catalog import READERS, missing_packages
from feedbench.system import procfs

_SHOWN = 5
_MOST_QUOTED = 300
_REFUSED = re.compile(r"permission denied|not permitted|SYS_PTRACE", re.IGNORECASE)
_YAMA_SCOPE = "/proc/sys/kernel/yama/ptrace_scope"
_BY_YAMA_SCOPE = {
    "2": "kernel.yama.ptrace_scope is 2, so it needs root, or --cap-add SYS_PTRACE in a container.",
    "3": "kernel.yama.ptrace_scope is 3, which lets no process trace another until a reboot.",
}
_BY_POLICY = "A seccomp or security policy forbids tracing; in a container, --cap-add SYS_PTRACE."
_FRAME = re.compile(r"\S \(.+:\d+\)$")
_WAITING = re.compile(
    r"([\w.]+\.)?(wait|select|_?poll|_?recv\w*|get|acquire|accept|join|_feed|_worker) \("
)


def findings(experiments: Experiments, result: Result) -> Iterator[Finding]:
    """Yield an input-bound reader's time by stage, or a user's loader's by function."""
    if result.status != "ok" or not is_input_bound(result):
        return
    if reader := result.scenario.reader:
        if not missing_packages("cv2"):  # The workload's own code needs it, and tf.data does not.
            yield _stages(experiments.launcher.stage(experiments.scenario).time_stages(), reader)
    elif [*result.environment.frameworks] == ["tensorflow"]:
        message = "py-spy cannot see into tf.data's ops. TensorFlow's profiler shows the slowest."
        yield Finding(Code.NOT_CHECKED, "info", message)
    elif not find_profiler():
        message = "For the loader's hottest functions, run pip install py-spy."
        yield Finding(Code.NOT_CHECKED, "info", message)
    elif found := _functions((profiled := experiments.profiled()).stacks or ""):
        yield found
    else:
        message = f"The loader's hottest functions are not known: {_why_no_stacks(profiled)}"
        yield Finding(Code.NOT_CHECKED, "info", message)


def _why_no_stacks(profiled: Evidence) -> str:
    if profiled.result.status == "failed":
        return f"the launch for py-spy failed. {profiled.result.findings[0].message}"
    if _REFUSED.search(profiled.profiler_errors):
        scope = (procfs.read(_YAMA_SCOPE) or b"").decode().strip()
        return f"py-spy could not attach. {_BY_YAMA_SCOPE.get(scope, _BY_POLICY)}"
    if profiled.stacks:
        return "py-spy saw it only wait, so the work is in native threads or another program."
    said = " ".join(profiled.profiler_errors.partition("Stack backtrace")[0].split())[:_MOST_QUOTED]
    return f"py-spy said: {said}" if said else "py-spy recorded nothing, and gave no reason."


def _stages(seconds: Mapping[str, float], reader: str) -> Finding:
    shares = {stage: spent / sum(seconds.values()) for stage, spent in seconds.items()}
    advice = {
        "read": "Try faster storage, or larger files.",
        "decode": "Try smaller stored samples, or fast:cache=decoded.",
        "augment": "Try augmenting on the GPU.",
        "batch": "Try normalising on the GPU.",
    }[max(shares, key=shares.__getitem__)]
    listed = ", ".join(f"{stage} {share:.0%}" for stage, share in shares.items())
    caveat = ", with the workload's OpenCV and NumPy code and not the reader's own ops"
    whose = caveat * READERS[reader].own_ops
    return Finding(Code.TIME_SHARES, "info", f"On one thread{whose}: {listed}. {advice}", shares)


def _functions(stacks: str) -> Finding | None:
    """Return the hottest functions in py-spy's raw stacks, each with its library calls' time."""
    own: Counter[str] = Counter()
    libraries: Counter[str] = Counter()
    for line in stacks.splitlines():
        stack, _, count = line.rpartition(" ")
        # Below its start, a forked worker's stack is its parent's.
        in_worker = stack.rpartition("_bootstrap (")[2]
        frames = [each for each in in_worker.split(";") if _FRAME.search(each)]
        is_waiting = frames and _WAITING.match(frames[-1]) and _is_library(frames[-1])
        if count.isdigit() and frames and not is_waiting:
            mine = [each for each in frames if not _is_library(each)]
            (own if mine else libraries)[(mine or frames)[-1]] += int(count)
    own = own or libraries
    if not own:
        return None
    shares = {name: count / own.total() for name, count in own.most_common(_SHOWN)}
    shown = {name: share for name, share in shares.items() if share >= 0.02}
    listed = "; ".join(f"{name} {share:.0%}" for name, share in shown.items())
    message = (
        f"The loader's time, with what each function calls in libraries: {listed}. Start with the "
        "first."
    )
    return Finding(Code.HOT_FUNCTIONS, "info", message, {"functions": shown})


def _is_library(frame: str) -> bool:
    return bool(LIBRARY.search(frame.rpartition("(")[2]))
