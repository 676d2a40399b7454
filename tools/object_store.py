"""A real S3 server on loopback, SeaweedFS, and a proxy before it that delays or breaks requests."""

import asyncio
import json
import os
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

HOST = "127.0.0.1"
KEY, SECRET = "AKIDFEEDBENCH", "not-a-real-secret"
BUCKET = "data"
_IDENTITIES = [
    {
        "name": "owner",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    },
    {"name": "anonymous", "actions": ["Read", "List"]},  # A wrong signature is still refused.
]
_PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]
_ONE_VOLUME = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # For a second, a new server waits 15 s.
_START_S = 60
_SLOW_DOWN = b"<Error><Code>SlowDown</Code></Error>"


def variables(port: int) -> dict[str, str]:
    """Return the environment in which a client reaches the store at that port."""
    endpoint = f"http://{HOST}:{port}"
    return {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}


class Server:
    def __init__(self, port: int) -> None:
        self.port = port

    def bucket(self) -> Any:
        from obstore.store import S3Store

        settings: Any = {"access_key_id": KEY, "secret_access_key": SECRET}
        quickly = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 3}}
        return S3Store(BUCKET, endpoint=f"http://{HOST}:{self.port}", **settings, **quickly)

    def upload(self, folder: Path, prefix: str) -> str:
        """Copy a folder's files, and return their URL."""
        store = self.bucket()
        # One at a time, or two may race to make a folder.
        for path in filter(Path.is_file, folder.rglob("*")):
            key = f"{prefix}/{path.relative_to(folder)}"
            store.put(key, path.read_bytes(), use_multipart=False)
        return f"s3://{BUCKET}/{prefix}"


@contextmanager
def server(folder: Path) -> Iterator[Server]:
    """Run `weed`, with its data in the folder."""
    with ExitStack() as probes:  # All stay bound until the end, so that they differ.
        sockets = [probes.enter_context(socket.create_server((HOST, 0))) for _ in _PORTS]
        ports = {name: each.getsockname()[1] for name, each in zip(_PORTS, sockets, strict=True)}
    (identities := folder / "identities.json").write_text(json.dumps({"identities": _IDENTITIES}))
    flags = ports | {
        "dir": folder,
        "ip": HOST,
        "ip.bind": HOST,
        "s3": "true",
        "s3.config": identities,
    }
    flags |= {"master.peers": "none", "master.telemetry": "false", "s3.port.iceberg": 0}
    flags |= {"master.volumeSizeLimitMB": 256, "volume.max": 64, "volume.minFreeSpace": 0}
    flags |= {f"{part}.localSocket": folder / f"{part}.sock" for part in ("s3", "filer")}
    command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | _ONE_VOLUME) as process,
    ):
        try:
            yield _once_writable(Server(ports["s3.port"]), process, folder / "log")
        finally:
            process.kill()
            for port in ports.values():
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink()


def _once_writable(started: Server, process: "subprocess.Popen[bytes]", log: Path) -> Server:
    from obstore.exceptions import BaseError

    deadline = time.monotonic() + _START_S
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(BaseError, OSError):
            started.bucket().put(".ready", b"yes")  # Writing makes the bucket.
            return started
        time.sleep(0.1)
    raise RuntimeError(f"weed did not start: {log.read_text()[-2000:]}")


class Proxy:
    """Passes requests on after `delay_s`, and lists them. The other attributes stage faults.

    Of those whose first line holds `target`, it refuses the next `throttled`, and then cuts the
    next `cut` answers once `cut_after` bytes have passed.
    """

    def __init__(self, upstream: int, delay_s: float = 0.0) -> None:
        self.upstream, self.delay_s = upstream, delay_s
        self.target, self.throttled, self.cut, self.cut_after = b"", 0, 0, 0
        self.requests: list[bytes] = []
        self.most_at_once = self.waiting = 0
        self._listener = socket.create_server((HOST, 0), backlog=1024)
        # Or the end of an answer may wait 40 ms for an acknowledgement.
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = self._listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=(self._serve(),))

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._loop.close()

    async def _serve(self) -> None:
        listening = await asyncio.start_server(self._relay, sock=self._listener, backlog=1024)
        await self._stop.wait()
        listening.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _relay(self, asked: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        answers, upstream = await asyncio.open_connection(HOST, self.upstream, limit=2**20)
        allowed: list[int] = []  # The bytes left of an answer that is to be cut.

        async def pass_back() -> None:
            with suppress(ConnectionError):
                while chunk := await answers.read(2**20):
                    client.write(chunk[: allowed[0]] if allowed else chunk)
                    await client.drain()
                    allowed[:] = [left - len(chunk) for left in allowed]
                    if allowed and allowed[0] <= 0:
                        break
            client.close()

        passing = asyncio.create_task(pass_back())
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while request := await asked.readuntil(b"\r\n\r\n"):  # Readers send no body.
                self.requests.append(line := request.partition(b"\r\n")[0])
                allowed.clear()
                if self.target in line and self.throttled:
                    self.throttled -= 1
                    head = b"HTTP/1.1 503 Slow Down\r\nContent-Length: %d\r\n\r\n" % len(_SLOW_DOWN)
                    client.write(head + _SLOW_DOWN)
                    continue
                if self.target in line and self.cut:
                    self.cut -= 1
                    allowed.append(self.cut_after)
                self.waiting += 1
                self.most_at_once = max(self.most_at_once, self.waiting)
                await asyncio.sleep(self.delay_s)
                self.waiting -= 1
                upstream.write(request)
        passing.cancel()
        client.close()
        upstream.close()
