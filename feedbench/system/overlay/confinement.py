"""Put a process under the holder. A rank imports this, so it needs only the standard library."""

import os
import resource
import socket

from feedbench.system.overlay import seccomp


def confine(holder: int) -> None:
    """Hold back the writes of this process, which must have one thread, and of all it starts.

    `holder` is the descriptor of `Holder.door`, which this closes.
    """
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The kernel writes a core file by itself.
    with socket.socket(fileno=holder) as door:
        listener = seccomp.install()
        socket.send_fds(door, [b"1"], [listener])
    os.close(listener)
