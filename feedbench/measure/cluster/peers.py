"""Exchange JSON with the other hosts' supervisors, through host 0. Runs in the supervisor.

Each host runs the same phases on the same gathered figures. So none leads, and each has the
measurements so far when another is lost.
"""

import json
import select
import socket
import struct
import time
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import msgspec

from feedbench.measure.protocol import Rejected
from feedbench.measure.spec import Cluster
from feedbench.measure.supervisor import failure
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.system.logs import tolerate

_HEARTBEAT_S = 0.25
_STAGING_LIMIT_S = 3600.0  # A host is silent while it indexes or generates its data.
_MAX_MESSAGE_BYTES = 2**26


class _Link:
    def __init__(self, host: int, descriptor: int, silence_s: float) -> None:
        limit = struct.pack("ll", int(silence_s) + 1, 0)
        with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as same:
            # Without these, a message that is cut in half would block for ever.
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                same.setsockopt(socket.SOL_SOCKET, option, limit)
        self.host = host
        self.connection = Connection(descriptor)
        self.inbox: deque[Any] = deque()
        self.lost_at = time.monotonic() + _STAGING_LIMIT_S
        self.closed = False


class Peers:
    """The connections to the other hosts, if any. `states` has each host's latest heartbeat."""

    def __init__(self, cluster: Cluster, timeout_s: float, state: Callable[[], Any]) -> None:
        self.index = cluster.index
        self._launch = cluster.launch
        self._addresses = cluster.addresses
        self._silence_s = max(2.0, 0.8 * timeout_s)
        self._state = state
        self._links = [
            _Link(0 if self.index else host, descriptor, self._silence_s)
            for host, descriptor in enumerate(cluster.links, 1)
        ]
        self._heartbeat_at = 0.0
        self.states: list[Any] = [None] * len(cluster.addresses)

    def all_gather(self, value: Any, meanwhile: Callable[[], None]) -> tuple[list[Any], float]:
        """Return every host's value, and the time on host 0's clock when it had them all."""
        if not self._links:
            return [value], time.monotonic()
        if self.index:
            self._send("value", value)
        while not all(link.inbox for link in self._links):
            self._read(0.02)
            if not all(link.inbox for link in self._links):
                meanwhile()
        if self.index:
            values, stamp = self._links[0].inbox.popleft()
            return values, stamp
        values = [json.loads(json.dumps(value)), *(link.inbox.popleft() for link in self._links)]
        stamp = time.monotonic()
        self._send("value", [values, stamp])
        return values, stamp

    def check(self, suspended_since: Callable[[float], float]) -> None:
        """Send a heartbeat if one is due, and raise if the run has ended on another host."""
        if not self._links:
            return
        self._read(0)
        now = time.monotonic()
        if now > self._heartbeat_at:
            self._heartbeat_at = now + _HEARTBEAT_S
            self.states[self.index] = self._state()
            self._send("beat", self.states)
        for link in self._links:
            is_silent = now > link.lost_at + suspended_since(link.lost_at - self._silence_s)
            if not link.inbox and (link.closed or is_silent):
                how = "closed its connection" if link.closed else "stopped answering"
                raise failure.host_lost(link.host, self._addresses[link.host], how)

    def broadcast_failure(self, cause: Finding | Rejected) -> None:
        if isinstance(cause, Finding) and cause.code == Code.INTERRUPTED:
            address = self._addresses[self.index]
            cause = failure.host_lost(self.index, address, "was stopped").finding
        kind = "rejected" if isinstance(cause, Rejected) else "failed"
        self._send(kind, msgspec.to_builtins(cause))

    def _send(self, kind: str, content: Any) -> None:
        data = json.dumps([self._launch, kind, content]).encode()
        for link in self._links:
            with tolerate(OSError):  # The next read notices a lost host.
                link.connection.send_bytes(data)

    def _read(self, timeout_s: float) -> None:
        links = {link.connection: link for link in self._links if not link.closed}
        for connection in select.select(links, [], [], timeout_s)[0]:
            link = links[connection]
            try:
                # What follows a value may be for the next launch, so it stays unread for now.
                while self._receive(link) != "value" and connection.poll():
                    pass
            except (EOFError, OSError):
                link.closed = True

    def _receive(self, link: _Link) -> str:
        launch, kind, content = json.loads(link.connection.recv_bytes(_MAX_MESSAGE_BYTES))
        if launch != self._launch:
            return "stale"
        link.lost_at = time.monotonic() + self._silence_s
        if kind == "failed":
            raise failure.RunFailed.of(msgspec.convert(content, Finding))
        if kind == "rejected":
            raise failure.TargetRejected(Rejected(*content))
        if kind == "value":
            link.inbox.append(content)
        elif self.index:
            self.states = content
        else:
            self.states[link.host] = content[link.host]
        return kind
