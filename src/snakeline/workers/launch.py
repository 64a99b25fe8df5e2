"""How to start one pool's workers."""

import os
import random
import socket
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from pathlib import Path

from snakeline.client.protocol import INDEX_VARIABLE
from snakeline.settings.address import Address
from snakeline.settings.schema import FLAGS, PoolSettings

# Below the ports that the system deals to outgoing connections, one of which could else take a
# worker's port in the minutes while its model loads.
_PORTS = range(20000, 32768)
_SECRET_VARIABLES = [
    FLAGS[key].variable for key in ("api_key", "tenant_key", "admin_token", "pull_token")
]


@dataclass(frozen=True, slots=True)
class Launch:
    """A command, and whatever its server is known to need."""

    command: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict)
    workers: int = 1
    slots: int | None = None
    slots_source: str = ""
    """Where `slots` came from, or why there is no such number."""
    health: str | None = None
    bypass: tuple[str, ...] = ()

    def names(self, placeholder: str) -> bool:
        return any(placeholder in word for word in self.command)

    def command_for(self, index: int, address: Address, grpc_address: Address | None) -> list[str]:
        # Only these are replaced, so that JSON and shell braces in a command stay as they are.
        return [
            word.replace("{port}", str(address.port))
            .replace("{grpc_port}", str((grpc_address or address).port))
            .replace("{index}", str(index))
            .replace("{socket}", address.path)
            for word in self.command
        ]

    def env_for(self, index: int, address: Address, settings: PoolSettings) -> dict[str, str]:
        env = base_env(self.env | settings.env) | {INDEX_VARIABLE: str(index)}
        if address.port:
            env["PORT"] = str(address.port)
        if settings.gpus:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(gpus_for(index, settings))
        return env


def base_env(extra: dict[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _SECRET_VARIABLES}
    return {"PYTHONUNBUFFERED": "1"} | inherited | extra


def gpus_for(index: int, settings: PoolSettings) -> tuple[str, ...]:
    gpus, each = settings.gpus, settings.gpus_per_worker
    return tuple(gpus[(index * each + n) % len(gpus)] for n in range(each)) if gpus else ()


class Addresses:
    """Deals each worker process an address that no other has."""

    def __init__(self, scratch: Callable[[], Path]) -> None:
        self.scratch = scratch
        self._sockets_dealt = 0
        self._ports: set[int] = set()

    def take_for(self, launch: Launch) -> tuple[Address, Address | None]:
        """Its address, and that of its gRPC port if it has one."""
        grpc = replace(self._take(False), grpc=True) if launch.names("{grpc_port}") else None
        if grpc and not (launch.names("{port}") or launch.names("{socket}")):
            return grpc, grpc
        return self._take(launch.names("{socket}")), grpc

    def give_back(self, *addresses: Address | None) -> None:
        for address in filter(None, addresses):
            self._ports.discard(address.port)
            if address.path:
                Path(address.path).unlink(missing_ok=True)

    def _take(self, unix: bool) -> Address:
        if unix:
            self._sockets_dealt += 1
            return Address(path=str(self.scratch() / f"{self._sockets_dealt}.sock"))
        port = free_port(self._ports)
        self._ports.add(port)
        return Address("127.0.0.1", port)


def free_port(taken: Container[int] = ()) -> int:
    for port in random.sample(_PORTS, 500):
        with socket.socket() as trial:
            try:
                trial.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in taken:
            return port
    raise OSError(f"no free port between {_PORTS.start} and {_PORTS.stop - 1}")
