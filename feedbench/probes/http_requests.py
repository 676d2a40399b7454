"""See a user's requests at Python's sockets, to count or refuse them.

That sees requests, boto3, fsspec, httpx and urllib, and not a client in native code.
"""

import socket
import sys
import time
from collections.abc import Callable
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

from feedbench.system import request_log

# The connections that have asked for data, and when, until the answer starts to come.
_asked: WeakKeyDictionary[Any, float | None] = WeakKeyDictionary()
_hooked: set[type] = set()
_HEAD_BYTES = 4096
_is_counting = False
_vet: Callable[[bytes], None] | None = None


def count() -> None:
    """Count the GET and HEAD requests."""
    global _is_counting
    _hook_connect()
    _is_counting = True


def vet_with(vet: Callable[[bytes], None]) -> None:
    """Show `vet` the start of all that is sent. If it raises, nothing is."""
    global _vet
    _hook_connect()
    _vet = vet


@cache
def _hook_connect() -> None:
    """Hook sockets once one connects, which spares most loaders the cost, and `ssl` its import."""
    for name in ("connect", "connect_ex"):
        setattr(socket.socket, name, _hooking(getattr(socket.socket, name)))


def _hooking(connect: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(connect)
    def hook_and_connect(self: socket.socket, address: Any) -> Any:
        if self.family in (socket.AF_INET, socket.AF_INET6):
            _hook(socket.socket, ("send", "sendall"), ("recv", "recv_into"))
            if ssl := sys.modules.get("ssl"):
                _hook(ssl.SSLSocket, ("send",), ("read",))
                _hook(ssl.SSLObject, ("write",), ("read",))
        return connect(self, address)

    return hook_and_connect


def _hook(kind: type, sends: tuple[str, ...], receives: tuple[str, ...]) -> None:
    if kind not in _hooked:
        _hooked.add(kind)
        for names, counting in ((sends, _counting_sent), (receives, _counting_received)):
            for name in names:
                setattr(kind, name, counting(getattr(kind, name)))


def _counting_sent(send: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(send)
    def counted(self: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        head = bytes(memoryview(data)[:_HEAD_BYTES])
        if _vet:
            _vet(head)
        outcome = send(self, data, *args, **kwargs)
        if _is_counting and head.startswith((b"GET ", b"HEAD ")):
            _asked[self] = time.monotonic()
            request_log.add(1, 0, 0, 0, 0)
        else:
            _asked.pop(self, None)
        return outcome

    return counted


def _counting_received(receive: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(receive)
    def counted(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self not in _asked:
            return receive(self, *args, **kwargs)
        began = _asked.get(self) or time.monotonic()
        outcome = receive(self, *args, **kwargs)
        _asked[self], waited_s = None, time.monotonic() - began
        size = outcome if isinstance(outcome, int) else len(outcome)
        request_log.add(0, size, waited_s, waited_s, 0)
        return outcome

    return counted
