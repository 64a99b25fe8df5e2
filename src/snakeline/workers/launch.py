"""How to start one pool's workers."""

import os
import random
import socket
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from pathlib import Path

from snakeline.core.need import Need
from snakeline.settings.address import Address
from snakeline.settings.secrets import REFERENCE, is_a_secret_setting
from snakeline.workers.methods import Capacity
from snakeline.workers.release import Release

# The system gives outgoing connections higher ports, so none takes a loading worker's port.
_PORTS = range(20000, 32768)


@dataclass(frozen=True, slots=True)
class Launch:
    """A command, and whatever its server is known to need."""

    command: tuple[str, ...]
    release: Release
    env: dict[str, str] = field(default_factory=dict)
    workers: int = 1
    capacity: Capacity = field(default_factory=Capacity)
    """What is known of it before a worker has started."""
    health: str | None = None
    bypass: tuple[str, ...] = ()
    methods: dict[bytes, Need] = field(default_factory=dict)
    """What a call to each path needs. The fleet fills it in, and the proxy reads it."""

    def names(self, placeholder: str) -> bool:
        return any(placeholder in word for word in self.command)

    def command_for(self, index: int, address: Address, grpc_address: Address | None) -> list[str]:
        # Only these are replaced, so that JSON and shell braces in a command stay as they are.
        return [
            self.release.pinned(word)
            .replace("{port}", str(address.port))
            .replace("{grpc_port}", str((grpc_address or address).port))
            .replace("{index}", str(index))
            .replace("{socket}", address.path)
            for word in self.command
        ]


def base_env(extra: dict[str, str], secret_variables: Container[str] = ()) -> dict[str, str]:
    """A child's variables. It has none of snakeline's secrets, unless `extra` names one."""
    secrets = {
        name: value
        for name, value in os.environ.items()
        if name in secret_variables or is_a_secret_setting(name)
    }
    inherited = {name: value for name, value in os.environ.items() if name not in secrets}
    given = {
        name: REFERENCE.sub(lambda reference: secrets.get(reference[1], reference[0]), value)
        for name, value in extra.items()
    }
    return {"PYTHONUNBUFFERED": "1"} | inherited | given


def variables_with(worker_key: str) -> dict[str, str]:
    """A server that is not left its key, as in VLLM_API_KEY, would run without one."""
    return {
        name: value
        for name, value in os.environ.items()
        if value.strip() == worker_key and not is_a_secret_setting(name)
    }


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
