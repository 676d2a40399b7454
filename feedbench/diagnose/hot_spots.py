"""Find where a slow loader's time goes. Runs in the command."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from feedbench.analysis.speed import is_input_bound
from feedbench.diagnose.experiments import Experiments
from feedbench.measure.supervisor.diagnostics import find_profiler
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.frames import LIBRARY
from feedbench.model.result import Result
from feedbench.pipelines.catalog import READERS, missing_packages

_SHOWN = 5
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
    elif find_profiler() and (found := _functions(experiments.profiled().stacks or "")):
        yield found
    else:
        no_access = "py-spy could not attach; a container needs --cap-add SYS_PTRACE"
        why = no_access if find_profiler() else "run pip install py-spy"
        yield Finding(Code.NOT_CHECKED, "info", f"For the loader's hottest functions, {why}.")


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
