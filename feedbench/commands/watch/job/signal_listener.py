"""A script that runs as its own process in the job's process group, and reports its signals.

A signal does not tell whether it was sent to one process or to its whole group. One that came
here as well has reached the job already, and watch must not pass it on.
"""

import os
import signal
import sys

_GRACE_S = 0.05  # A scheduler signals a job's processes one after another.

if __name__ == "__main__":
    channel = int(sys.argv[1])
    while asked := os.read(channel, 1):
        os.write(channel, bytes([signal.sigtimedwait([asked[0]], _GRACE_S) is not None]))
