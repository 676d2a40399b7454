"""Places in code, as tracebacks and profiles name them. A rank imports this, so it stays light."""

import re

LIBRARY = re.compile(
    r"site-packages|dist-packages|/lib/python3|/feedbench/(measure|model|system)/|^<"
)

LiveByLine = dict[str, tuple[int, int]]  # The bytes and the objects that each line holds.
