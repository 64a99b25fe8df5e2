"""What all requests share on their way to a worker, whether or not they take a slot."""

import asyncio
from abc import ABC, abstractmethod

from snakeline.dispatch.live_worker import LiveWorker
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination
from snakeline.wire.message import Headers, Response
from snakeline.wire.worker_connection import Failure, WorkerConnection
from snakeline.wire.worker_connections import WorkerConnections


class Relay(ABC):
    """Stands between a caller, as its responder, and a worker's connection, as its sender."""

    __slots__ = ("_connection", "_destination", "_paused", "reply")

    def __init__(self, reply: Reply, destination: Destination) -> None:
        self.reply = reply
        self._destination = destination
        self._connection: WorkerConnection | None = None
        self._paused = False

    @abstractmethod
    def caller_left(self) -> None: ...

    @abstractmethod
    def on_data(self, response: Response, data: bytes, last: bool) -> None: ...

    @abstractmethod
    def on_failure(self, failure: Failure, cause: str) -> None: ...

    @abstractmethod
    def on_silence(self) -> None: ...

    def on_interim(self, response: Response) -> None:
        if self.reply.caller is not None:
            self.reply.caller.inform(response)

    def on_upgrade(self, response: Response, transport: asyncio.Transport, rest: bytes) -> None:
        transport.abort()
        self.on_failure(Failure.BROKE, "it switched protocols unasked")

    def caller_caught_up(self) -> None:
        if self._paused and self._connection is not None:
            self._paused = False
            self._connection.resume()

    def _send_to(self, worker: LiveWorker, extra: Headers, now: float) -> None:
        reply, destination = self.reply, self._destination
        reply.worker = worker.name
        reply.work_started = now
        reply.attempts += 1
        if b"host" not in reply.request.noted:
            extra.append((b"Host", worker.address.authority.encode()))
        connections: WorkerConnections | None = worker.connections
        if connections is None:
            connections = worker.connections = WorkerConnections(
                worker.address, destination.settings.health_timeout, destination.descriptors
            )
        self._connection = connection = connections.take()
        connection.send(self, reply.request, extra, destination.work_timeout)

    def _pass_on(self, response: Response, data: bytes) -> None:
        """Pass on a part of the response that is not the last."""
        if not self.reply.send(response, data, False) and self._connection is not None:
            # With no room left to hold it, slowing the worker is the only way to lose nothing.
            self._paused = True
            self._connection.pause()

    def _hang_up(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
