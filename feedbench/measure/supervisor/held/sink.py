"""Answer, on loopback, the requests that would have changed something in a store or on a hub.

Each answer has just enough for S3's and Hugging Face's clients to go on.
"""

import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from feedbench.measure.rank.uploads import DIVERTED
from feedbench.system.logs import log, tolerate

_PIECE_BYTES = 2**20
_MOST_NOTED = 1000
_ETAG = '"00000000000000000000000000000000"'


class Sink(ThreadingTCPServer):
    """A request's path holds the URL that it was meant for. `requests` lists them."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.requests: list[str] = []
        threading.Thread(target=self.serve_forever, args=(3600,), daemon=True).start()

    def handle_error(self, *_: object) -> None:
        log.debug("a held request was cut short", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Sink

    def _answer(self) -> None:
        url = bytes.fromhex(self.path.removeprefix(DIVERTED)).decode()
        request = f"{self.command} {url.partition('?')[0]}"
        if request not in self.server.requests and len(self.server.requests) < _MOST_NOTED:
            self.server.requests.append(request)
        start = b""
        for piece in self._body():
            start += piece if len(start) < _PIECE_BYTES else b""
        content = _content(self.command, url, start, "x-amz-copy-source" in self.headers)
        self.send_response(204 if self.command == "DELETE" else 200)
        headers = {"ETag": _ETAG, "Content-Length": len(content), "Connection": "close"}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_PATCH = do_DELETE = _answer

    def _body(self) -> Iterator[bytes]:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            yield from self._pieces(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            yield from self._pieces(size)
            self.rfile.readline()
        while self.rfile.readline().strip():  # Trailers.
            pass

    def _pieces(self, size: int) -> Iterator[bytes]:
        while size and (piece := self.rfile.read(min(size, _PIECE_BYTES))):
            size -= len(piece)
            yield piece

    def log_message(self, *_: object) -> None:
        pass


def _content(method: str, url: str, body: bytes, copies: bool) -> bytes:
    query = parse_qs(urlsplit(url).query, keep_blank_values=True)
    if copies or (method == "POST" and query.keys() & {"uploads", "uploadId", "delete"}):
        return f"<Result><UploadId>held</UploadId><ETag>{_ETAG}</ETag></Result>".encode()
    if method in ("PUT", "DELETE"):
        return b""
    with tolerate(ValueError, KeyError, TypeError):
        return json.dumps(_of_the_hub(url, body)).encode()
    return b"{}"


def _of_the_hub(url: str, body: bytes) -> dict[str, Any]:
    hub, _, path = url.partition("/api/")
    if path == "repos/create":
        asked = json.loads(body)
        return {"url": f"{hub}/{asked['organization'] or 'held'}/{asked['name']}"}
    if "/preupload/" in path:  # A "regular" file goes in the commit, and not by native code.
        how = {"uploadMode": "regular", "shouldIgnore": False}
        return {"files": [{"path": each["path"], **how} for each in json.loads(body)["files"]]}
    if "/commit/" in path:
        repository = path.partition("/commit/")[0].removeprefix("models/")
        return {"commitUrl": f"{hub}/{repository}/commit/{'0' * 40}", "commitOid": "0" * 40}
    return {}
