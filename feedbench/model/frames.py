"""Tell a library's code from the user's, by the file that a traceback or a profile names."""

import re

LIBRARY = re.compile(
    r"site-packages|dist-packages|/lib/python3|^<"
    r"|/feedbench/(measure|probes|frameworks|model|system)/"
)
