"""Under torchrun, connect the hosts' commands."""

import contextlib
import hmac
import ipaddress
import json
import os
import re
import secrets
import signal
import socket
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any

from feedbench.frameworks.torch import store_client
from feedbench.measure.spec import ONE_HOST, Cluster
from feedbench.model.errors import UsageError
from feedbench.system import child, procfs
from feedbench.system.logs import tolerate

_TOKEN_CHARACTERS = 32
_HELLO_BYTES = _TOKEN_CHARACTERS + 4


def host_count(variables: Mapping[str, str] = os.environ) -> int:
    """Return the number of hosts. Refuse several tasks on one, which would slow each other."""

    def number(name: str) -> int:
        return max(map(int, re.findall(r"(?<![x\d])\d+", variables.get(name, ""))), default=0)

    if "TORCHELASTIC_RUN_ID" in variables:
        hosts = max(1, number("WORLD_SIZE"))
        task_counts = ["LOCAL_WORLD_SIZE", "SLURM_STEP_TASKS_PER_NODE"]
        advice = (
            "feedbench starts the ranks itself: give torchrun --nproc-per-node 1, srun "
            "--ntasks-per-node 1, and feedbench --gpus."
        )
    else:
        # A batch script has SLURM_NTASKS too, but is one process.
        in_step = "SLURM_STEP_ID" in variables and "SLURM_STEP_NUM_TASKS" not in variables
        is_first = number("SLURM_PROCID") == 0
        slurm = ["SLURM_STEP_NUM_TASKS"]
        if in_step or not is_first:
            slurm.append("SLURM_NTASKS")
        if is_first and "SLURM_PTY_PORT" in variables:
            slurm = []  # Under `srun --pty`, only task 0 has the shell.
        hosts, task_counts = 1, [*slurm, "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"]
        advice = (
            "Run one task and give it --gpus. "
            "For several hosts, start one `torchrun --nproc-per-node 1 -m feedbench run` on each."
        )
    for name in task_counts:
        if number(name) > 1:
            cause = f"{name} is {variables[name]}, so this would start a benchmark for each task."
            raise UsageError(f"{cause} {advice}")
    return hosts


def require_one_host(command: str) -> None:
    if host_count() > 1:
        raise UsageError(f"feedbench {command} measures one host; only `run` works across several")


@contextlib.contextmanager
def meet() -> Iterator[Cluster]:
    hosts = host_count()
    if "TORCHELASTIC_RUN_ID" in os.environ:
        procfs.die_with_parent(signal.SIGTERM)  # A killed agent would leave its worker running.
    if hosts == 1:
        yield ONE_HOST
        return
    index = int(os.environ["RANK"])
    with contextlib.ExitStack() as stack:
        try:
            links, addresses = _connect(index, hosts, stack)
        except (OSError, ValueError) as error:
            raise UsageError(f"host {index} could not meet the other hosts: {error}") from None
        for link in links:
            link.settimeout(None)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield Cluster(index, tuple(addresses), tuple(link.fileno() for link in links))


def _connect(
    index: int, hosts: int, stack: contextlib.ExitStack
) -> tuple[list[socket.socket], list[str]]:
    with _store() as exchange:
        addresses = exchange(_own_address_towards(os.environ["MASTER_ADDR"]))
        # A host's own name often resolves to loopback, which the others could not reach.
        outside = [each for each in addresses if not ipaddress.ip_address(each).is_loopback]
        addresses = exchange(_own_address_towards(outside[0]) if outside else addresses[index])
        if index:
            port, token = exchange(None)[0]
            link = stack.enter_context(
                socket.create_connection((addresses[0], port), store_client.LIMIT_S)
            )
            link.sendall(token.encode() + index.to_bytes(4))
            return [link], addresses
        family = socket.AF_INET6 if ":" in addresses[0] else socket.AF_INET
        token = secrets.token_hex(_TOKEN_CHARACTERS // 2)
        with socket.create_server((addresses[0], 0), family=family, backlog=hosts) as server:
            exchange([server.getsockname()[1], token])
            return _accept(server, token, hosts, stack), addresses


def _accept(
    server: socket.socket, token: str, hosts: int, stack: contextlib.ExitStack
) -> list[socket.socket]:
    server.settimeout(store_client.LIMIT_S)
    links: dict[int, socket.socket] = {}
    while len(links) < hosts - 1:
        link = stack.enter_context(server.accept()[0])
        link.settimeout(5)
        with tolerate(OSError):
            hello = link.recv(_HELLO_BYTES, socket.MSG_WAITALL)
            if hmac.compare_digest(hello[:_TOKEN_CHARACTERS], token.encode()):
                links[int.from_bytes(hello[_TOKEN_CHARACTERS:])] = link
    return [links[index] for index in sorted(links)]


def _own_address_towards(name: str) -> str:
    """Return this host's address on the route to `name`. A datagram's connect sends nothing."""
    family, *_, address = min(socket.getaddrinfo(name, 9, type=socket.SOCK_DGRAM))
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)
        return probe.getsockname()[0]


@contextlib.contextmanager
def _store() -> Iterator[Any]:
    """Yield an all-gather over torchrun's store: it takes this host's value, and returns all."""
    with subprocess.Popen(
        **child.popen_options(store_client.__name__),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as client:

        def exchange(value: Any) -> Any:
            assert client.stdin and client.stdout
            print(json.dumps(value), file=client.stdin, flush=True)
            answer = json.loads(client.stdout.readline() or '"torchrun\'s store did not answer"')
            if isinstance(answer, str):
                raise ValueError(answer)
            return answer

        try:
            yield exchange
        finally:
            client.kill()
