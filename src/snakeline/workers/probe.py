"""Ask a worker whether it is ready."""

import asyncio
import errno
import os
import ssl
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from snakeline.inference.routes import READINESS
from snakeline.settings.address import Address
from snakeline.settings.units import show_duration

TCP = "tcp"
_NO_SUCH_ROUTE = "/snakeline-asks-for-a-route-that-is-not-there"
_MOST_READ = 2**20


class Finding(Enum):
    READY = auto()
    NOT_READY = auto()
    """It says so itself."""
    UNREACHABLE = auto()
    SILENT = auto()
    UNKNOWN = auto()
    """snakeline was short of sockets, and could not ask."""


class Report(NamedTuple):
    finding: Finding
    trouble: str = ""


class Probe:
    def __init__(self, address: Address, health: str, timeout: float) -> None:
        self.address = address
        self.health = health  # As it was set: a path, tcp or auto.
        self.timeout = timeout
        self.route = None if health == "auto" else health  # A path or tcp, once known.

    async def run(self) -> Report:
        try:
            if self.route is None:
                self.route = await self._detect()
            return await self._ask()
        except TimeoutError:
            return Report(Finding.SILENT, f"no answer to a probe in {show_duration(self.timeout)}")
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.EADDRNOTAVAIL):
                return Report(Finding.UNKNOWN)
            return Report(Finding.UNREACHABLE, f"cannot connect: {_cause(error)}")

    async def _ask(self) -> Report:
        if self.route is None:
            return Report(Finding.NOT_READY, "it answers 503, or nothing, on every route")
        if self.route == TCP:
            async with asyncio.timeout(self.timeout):
                (await self._connect())[1].transport.abort()
            return Report(Finding.READY)
        status = await self._get(self.route)
        if status is not None and 200 <= status < 400:
            return Report(Finding.READY)
        trouble = f"GET {self.route} answers {status or 'nothing'}"
        if status == 404 and self.health == "auto":
            self.route = None  # Another kind of server has taken the address.
        return Report(Finding.NOT_READY, trouble)

    async def _detect(self) -> str | None:
        """The worker's readiness route, or tcp if it has none, or None if it is too soon to say."""
        control = await self._get(_NO_SUCH_ROUTE)
        # On a server that answers everything, a probe might be taken for work.
        answers_everything = control is not None and control < 400
        unanswered = control is None or control == 503
        for route, not_yet in READINESS.items():
            status = await self._get(route)
            unanswered = unanswered and status == control
            if status == not_yet != control:
                return route
            if status is not None and 200 <= status < 300 and not answers_everything:
                return route
        return None if unanswered else TCP

    async def _get(self, route: str) -> int | None:
        """The status, or None if the connection ended without one."""
        async with asyncio.timeout(self.timeout):
            reader, writer = await self._connect()
            answer = _Answer()
            try:
                writer.write(
                    f"GET {route} HTTP/1.1\r\nHost: {self.address.authority}\r\n"
                    "User-Agent: snakeline-probe\r\nConnection: close\r\n\r\n".encode()
                )
                # Read to the end: hanging up early fills some servers' logs with errors.
                while not answer.done and (data := await reader.read(2**16)):
                    answer.feed(data)
            except (ConnectionError, HttpParserError, HttpParserUpgrade):
                pass
            finally:
                writer.transport.abort()
            return answer.status

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        address = self.address
        if address.path:
            return await asyncio.open_unix_connection(address.path)
        tls = _verifying_context() if address.tls else None
        return await asyncio.open_connection(address.host, address.port, ssl=tls)


class _Answer:
    def __init__(self) -> None:
        self.status: int | None = None
        self.done = False
        self._parser = HttpResponseParser(self)
        self._size = 0

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        self.done = self._size > _MOST_READ
        self._parser.feed_data(data)

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        self.done = self.done or (self.status or 0) >= 200


def _cause(error: OSError) -> str:
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return error.strerror or str(error) or type(error).__name__


@cache
def _verifying_context() -> ssl.SSLContext:
    return ssl.create_default_context()
