"""A small S3 and web server on loopback, with rights and keys that SeaweedFS cannot stage."""

import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape


class Store(ThreadingHTTPServer):
    """`may_list` is the prefix that can be listed, if any. As in S3, an absence elsewhere is 403.

    Until `throttled_until` it answers 503, and it waits `pause_s` before each kilobyte.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.listed, self.may_list, self.page = {}, [], "", 1000
        self.throttled_until, self.pause_s, self.fails_listing_at = 0, 0, None
        self.url = f"http://127.0.0.1:{self.server_port}"

    def can_list(self, key):
        return self.may_list is not None and key.startswith(self.may_list)

    def handle_error(self, *_):
        """A client may leave in the middle of an answer."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        store, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        key = "/".join(unquote(part).replace("/", "%2F") for part in url.path.split("/")[2:])
        if "list-type" in query and len(store.listed) == store.fails_listing_at:
            store.fails_listing_at, store.throttled_until = None, time.monotonic() + 0.3
        if time.monotonic() < store.throttled_until:
            self.answer(503, b"<Error><Code>SlowDown</Code></Error>")
        elif "list-type" in query:
            self.list(query)
        elif key not in store.objects:
            self.answer(404 if store.can_list(key) else 403, b"")
        elif asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            first, whole = int(asked[1]), store.objects[key]
            part = whole[first : int(asked[2]) + 1]
            self.answer(206, part, f"bytes {first}-{first + len(part) - 1}/{len(whole)}")
        else:
            self.answer(200, store.objects[key])

    do_HEAD = do_GET

    def list(self, query):
        store, prefix = self.server, query.get("prefix", "")
        if not store.can_list(prefix):
            return self.answer(403, b"")
        store.listed.append(prefix)
        after = query.get("continuation-token") or query.get("start-after", "")
        keys = sorted(key for key in store.objects if key.startswith(prefix) and key > after)
        body = ""
        if "delimiter" in query:
            deeper = [key for key in keys if "/" in key[len(prefix) :]]
            for folder in sorted({key[: key.index("/", len(prefix)) + 1] for key in deeper}):
                body += f"<CommonPrefixes><Prefix>{escape(folder)}</Prefix></CommonPrefixes>"
            keys = [key for key in keys if key not in deeper]
        elif len(keys) > store.page:
            keys = keys[: store.page]
            body += f"<NextContinuationToken>{escape(keys[-1])}</NextContinuationToken>"
        for key in keys:
            body += f"<Contents><Key>{escape(key)}</Key><Size>{len(store.objects[key])}</Size>"
            body += "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        return self.answer(200, f"<ListBucketResult>{body}</ListBucketResult>".encode())

    def answer(self, status, body, span=None):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        if span:
            self.send_header("Content-Range", span)
        self.end_headers()
        for at in range(0, len(body) if self.command == "GET" else 0, 1024):
            if self.server.pause_s:
                time.sleep(self.server.pause_s)
            self.wfile.write(body[at : at + 1024])

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Store() as store:
        thread = threading.Thread(target=store.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield store
        finally:
            store.shutdown()
            thread.join()
