"""The connections to one worker, and how long an idle one can be trusted."""

import asyncio
import ssl
from functools import cache
from time import monotonic

from snakeline.settings.address import Address
from snakeline.wire.descriptors import Descriptors
from snakeline.wire.worker_connection import WorkerConnection

LESSON_LASTS = 600.0


class WorkerConnections:
    """Sets no limit of its own: the scheduler alone decides how much a worker is sent.

    Workers close idle connections unannounced, and a POST sent at that moment cannot always be
    told from one that ran. So a connection is reused only well within the worker's patience.
    """

    # Less than any timeout given in whole seconds. Shorter ones are learned.
    LONGEST_IDLE = 0.8

    def __init__(self, address: Address, connect_timeout: float, descriptors: Descriptors) -> None:
        self.address = address
        self.descriptors = descriptors
        self._connect_timeout = connect_timeout
        self._idle: dict[WorkerConnection, None] = {}  # The freshest is last.
        self._safe_idle = self.LONGEST_IDLE
        self._lesson_ends = 0.0

    def take(self) -> WorkerConnection:
        """An idle connection, or one that will open when it is first sent on."""
        if self._idle:
            connection = self._idle.popitem()[0]
            now = monotonic()
            safe_idle = self._safe_idle if now < self._lesson_ends else self.LONGEST_IDLE
            if now - connection.idle_since < safe_idle:
                return connection
            connection.close()
            self.close_idle()
        return WorkerConnection(self)

    def keep(self, connection: WorkerConnection) -> None:
        self._idle[connection] = None

    def forget(self, connection: WorkerConnection) -> bool:
        """Return whether it was idle."""
        return self._idle.pop(connection, False) is None

    def close_idle(self) -> None:
        for connection in list(self._idle):
            connection.close()

    def note_closed_after(self, idle_for: float) -> None:
        now = monotonic()
        known = self._safe_idle if now < self._lesson_ends else self.LONGEST_IDLE
        self._safe_idle = min(known, idle_for / 2)
        self._lesson_ends = now + LESSON_LASTS

    async def connect(self, connection: WorkerConnection) -> None:
        loop, address = asyncio.get_running_loop(), self.address
        async with asyncio.timeout(self._connect_timeout):
            if address.path:
                await loop.create_unix_connection(lambda: connection, address.path)
            else:
                tls = _verifying_context() if address.tls else None
                await loop.create_connection(
                    lambda: connection, address.host, address.port, ssl=tls
                )


@cache
def _verifying_context() -> ssl.SSLContext:
    return ssl.create_default_context()
