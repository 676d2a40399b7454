"""Each rank's assignment, and the variables that torchrun and Paddle's launcher would give it."""

import contextlib
import os
import socket
from typing import NamedTuple

import psutil

from feedbench.measure.launch import LaunchSpec
from feedbench.measure.protocol import Assignment
from feedbench.pipelines.catalog import READERS
from feedbench.pipelines.training.config import TrainerConfig

_STORES = 2  # One is at MASTER_PORT, for Paddle and for a user's code. The other is torch's.


class Place(NamedTuple):
    assignment: Assignment
    variables: dict[str, str]


def free_ports(spec: LaunchSpec) -> list[int]:
    """For the stores, then one for each rank."""
    address = spec.cluster.addresses[spec.cluster.index]
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with contextlib.ExitStack() as stack:
        probes = [
            stack.enter_context(socket.socket(family)) for _ in range(_STORES + spec.scenario.ranks)
        ]
        for probe in probes:
            probe.bind((address, 0))
        return [probe.getsockname()[1] for probe in probes]


def of_ranks(spec: LaunchSpec, ports: list[list[int]]) -> list[Place]:
    """`ports` are each host's."""
    scenario, cluster = spec.scenario, spec.cluster
    endpoints = [
        f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        for address, own in zip(cluster.addresses, ports, strict=True)
        for port in own[_STORES:]
    ]
    common = _common_variables(spec, ports[0][0], endpoints)
    places = []
    for local in range(scenario.ranks):
        rank = cluster.index * scenario.ranks + local
        own = dict.fromkeys(("RANK", "ROLE_RANK", "PADDLE_TRAINER_ID"), str(rank))
        own |= {"LOCAL_RANK": str(local), "PADDLE_CURRENT_ENDPOINT": endpoints[rank]}
        assignment = Assignment(
            module=scenario.module,
            function=scenario.function,
            explicit=spec.explicit,
            defaults=spec.defaults,
            rank=rank,
            world_size=scenario.world_size,
            batches_per_step=scenario.gpus // scenario.ranks,
            epochs=scenario.epochs,
            id_key=scenario.id_key,
            scratch=spec.scratch,
            diagnostics=spec.diagnostics,
            moved=spec.env.moved,
            store=(cluster.addresses[0], ports[0][1]) if scenario.hosts > 1 else None,
            trainer=None if scenario.device == "emulated" else _trainer_config(spec, rank, local),
        )
        places.append(Place(assignment, common | own))
    return places


def _trainer_config(spec: LaunchSpec, rank: int, local: int) -> TrainerConfig:
    scenario = spec.scenario
    module, _, function = (scenario.step or "").rpartition(":")
    return TrainerConfig(
        scenario.device,
        rank,
        local,
        scenario.world_size,
        scenario.gpus // scenario.ranks,
        READERS[scenario.reader].framework if scenario.reader else None,
        scenario.workload if scenario.reader else None,
        scenario.model,
        (module, function) if module else None,
    )


def _common_variables(spec: LaunchSpec, port: int, endpoints: list[str]) -> dict[str, str]:
    scenario, cluster = spec.scenario, spec.cluster
    interface = _interface_of(cluster.addresses[cluster.index])
    fallbacks = {"GLOO_SOCKET_IFNAME": interface, "PYTHONUNBUFFERED": "1"}
    if scenario.ranks > 1:
        fallbacks["OMP_NUM_THREADS"] = "1"
    inherited = {key: value for key, value in os.environ.items() if "TORCHELASTIC_" not in key}
    sizes = ("WORLD_SIZE", "ROLE_WORLD_SIZE", "PADDLE_TRAINERS_NUM")
    place = dict.fromkeys(sizes, str(scenario.world_size)) | {
        "LOCAL_WORLD_SIZE": str(scenario.ranks),
        "GROUP_RANK": str(cluster.index),
        "GROUP_WORLD_SIZE": str(scenario.hosts),
        "MASTER_ADDR": cluster.addresses[0],
        "MASTER_PORT": str(port),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
    }
    return fallbacks | inherited | place | spec.env.variables


def _interface_of(address: str) -> str:
    interfaces = psutil.net_if_addrs().items()
    named = (name for name, own in interfaces if address in {each.address for each in own})
    return next(named, None) or socket.if_indextoname(1)
