"""Where a slow loader's time goes."""

import re
from collections import Counter
from collections.abc import Mapping

from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.frames import LIBRARY
from feedbench.pipelines.catalog import READERS

_SHOWN = 5
_FRAME = re.compile(r"\S \(.+:\d+\)$")
_WAITING = re.compile(
    r"([\w.]+\.)?(wait|select|_?poll|_?recv\w*|get|acquire|accept|join|_feed|_worker) \("
)


def stages(seconds: Mapping[str, float], reader: str) -> Finding:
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


def functions(stacks: str) -> Finding | None:
    """From py-spy's raw stacks. A library's time goes to the user's function that called it."""
    own: Counter[str] = Counter()
    libraries: Counter[str] = Counter()
    for line in stacks.splitlines():
        stack, _, count = line.rpartition(" ")
        # Below its start, a forked worker's stack is its parent's.
        frames = [
            each for each in stack.rpartition("_bootstrap (")[2].split(";") if _FRAME.search(each)
        ]
        if (
            count.isdigit()
            and frames
            and not (_WAITING.match(frames[-1]) and _is_library(frames[-1]))
        ):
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
