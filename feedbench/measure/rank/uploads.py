"""Set up a Python whose writes are held back, so that its uploads are too.

A request that would change something goes to the supervisor's sink in place of its server. That
covers http.client (and so urllib, requests and boto3), httpx and aiohttp. If any other client
sends such a request through Python's sockets, it gets an error.
"""

import faulthandler
import os
import re
import signal
import socket
import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from feedbench.probes import http_requests
from feedbench.system.imports import when_imported
from feedbench.system.logs import tolerate

STACKS = "large-opens"
DIVERTED = "/held-by-feedbench/"
_CHANGING = ("POST", "PUT", "PATCH", "DELETE")
_REQUEST_LINE = re.compile(rb"(POST|PUT|PATCH|DELETE) (\S+) HTTP/1")
# These only ask: for credentials, or about files that are then read.
_ONLY_ASKS = re.compile(
    r"PUT \S+/latest/api/token|POST (\S+(/token|:generateAccessToken|/api/validate-yaml)"
    r"|\S+/api/\S+/paths-info\S*|\S*//sts\.[\w.-]+\.com/|\S+\?select\S*)"
)
_sink = ""


def prepare(scratch: str, port: int) -> None:
    global _sink
    if _sink:  # A forked worker has it all already.
        return
    _sink = f"http://127.0.0.1:{port}"
    # The holder asks in this way where a file that is too large to copy was opened.
    stacks = os.open(os.path.join(scratch, STACKS), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.register(signal.SIGURG, stacks, all_threads=False)
    http_requests.vet_with(_refuse_unless_diverted)
    when_imported(_HOOKS, lambda name: _HOOKS[name](sys.modules[name]))


def _diverted(method: str, url: str) -> str | None:
    """Return the sink's URL for a request that must not be sent."""
    method = method.upper()
    if method not in _CHANGING or _ONLY_ASKS.fullmatch(f"{method} {url}") or DIVERTED in url:
        return None
    return f"{_sink}{DIVERTED}{url.encode().hex()}"  # No client rewrites such a path.


def _refuse_unless_diverted(start: bytes) -> None:
    if not (line := _REQUEST_LINE.match(start)):
        return
    method, path = line[1].decode(), line[2].decode(errors="replace")
    host = re.search(rb"(?im)^host: *(\S*)", start)
    url = f"//{host[1].decode(errors='replace') if host else ''}{path}"
    if _diverted(method, url):
        # No OSError, after which a client may wait for an answer, or try again.
        raise RuntimeError(
            f"feedbench does not send {method} {path.partition('?')[0]}. --keep-writes allows it."
        )


def _hook_http_client(client: ModuleType) -> None:
    put_request = client.HTTPConnection.putrequest

    @wraps(put_request)
    def divert(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        scheme = "https" if connection.default_port == 443 else "http"
        port = "" if connection.port == connection.default_port else f":{connection.port}"
        host = f"[{connection.host}]" if ":" in connection.host else connection.host
        whole = (
            url if "://" in url[:8] else f"{scheme}://{connection._tunnel_host or host + port}{url}"
        )
        if to_sink := _diverted(method, whole):
            if connection.sock:
                connection.sock.close()
            # The sink closes it after its answer, so the next request connects anew.
            connection.sock = socket.create_connection(("127.0.0.1", int(_sink.split(":")[2])))
            url = to_sink.removeprefix(_sink)
        return put_request(connection, method, url, *args, **kwargs)

    client.HTTPConnection.putrequest = divert


def _hook_httpx(httpx: ModuleType) -> None:
    def to_sink(request: Any) -> Any:
        url = _diverted(request.method, str(request.url))
        headers, stream = request.headers, request.stream
        return url and httpx.Request(request.method, url, headers=headers, stream=stream)

    # A transport of its own, since the script's may lead to a proxy.
    def diverting(send: Callable[..., Any], kind: Any) -> Callable[..., Any]:
        @wraps(send)
        def divert(transport: Any, request: Any) -> Any:
            diverted = to_sink(request)
            return send(kind(verify=False), diverted) if diverted else send(transport, request)

        return divert

    with tolerate(AttributeError):
        for kind, name in (
            (httpx.HTTPTransport, "handle_request"),
            (httpx.AsyncHTTPTransport, "handle_async_request"),
        ):
            setattr(kind, name, diverting(getattr(kind, name), kind))


def _hook_aiohttp(aiohttp: ModuleType) -> None:
    def diverting(request: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(request)
        def divert(session: Any, method: str, url: Any, **options: Any) -> Any:
            whole = session._build_url(url)
            if to_sink := _diverted(method, str(whole.update_query(options.get("params") or {}))):
                url, options = to_sink, options | {"params": None, "proxy": None}
            return request(session, method, url, **options)

        return divert

    with tolerate(AttributeError):
        aiohttp.ClientSession._request = diverting(aiohttp.ClientSession._request)


_HOOKS = {
    "http.client": _hook_http_client,
    "httpx": _hook_httpx,
    "httpx2": _hook_httpx,
    "aiohttp": _hook_aiohttp,
}
