"""A listening socket and the connections that came through it."""

import asyncio
import socket
from typing import Protocol

from snakeline.settings.schema import ServerSettings
from snakeline.wire.caller import Caller
from snakeline.wire.descriptors import Descriptors
from snakeline.wire.message import Problem, Request
from snakeline.wire.spool import Room

BACKLOG = 4096
# Past the limit, this many more are kept long enough to read why they are refused.
MOST_REFUSALS_KEPT = 8


class Handler(Protocol):
    def screen(self, request: Request) -> Problem | None:
        """Judge a request whose body is still arriving."""

    def serve(self, request: Request, caller: Caller) -> None:
        """Answer a request that is whole or has a problem, and drop its body when done."""


class Listener:
    # A request may be on the wire when its idle connection is closed, so a drain allows it this.
    IDLE_GRACE = 0.25

    def __init__(
        self,
        handler: Handler,
        settings: ServerSettings,
        body_room: Room,
        response_room: Room,
        descriptors: Descriptors,
    ) -> None:
        self.handler = handler
        self.settings = settings
        self.body_room = body_room
        self.response_room = response_room
        self.callers: set[Caller] = set()
        self.draining = False
        self.descriptors = descriptors
        self._refused: set[Caller] = set()
        self._server: asyncio.Server | None = None

    async def start(self, sock: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        create = loop.create_unix_server if sock.family == socket.AF_UNIX else loop.create_server
        self._server = await create(lambda: Caller(self), sock=sock, backlog=BACKLOG)

    def admit(self, caller: Caller) -> None:
        self.callers.add(caller)
        self.descriptors.callers += 1
        limit = self.settings.connection_limit
        if len(self.callers) - len(self._refused) > limit:
            self._turn_away(caller, f"snakeline has {limit} connections (--connection-limit)")
        elif self.descriptors.too_many_callers:
            self._turn_away(caller, "snakeline is short of file descriptors (ulimit -n)")

    def forget(self, caller: Caller) -> None:
        self.callers.remove(caller)
        self._refused.discard(caller)
        self.descriptors.callers -= 1

    async def drain(self) -> None:
        """Accept no more, and return once each connection has had its last answer."""
        self.stop_accepting()
        await asyncio.sleep(0.01)  # For connections that were accepted in this turn of the loop.
        if self.callers:
            await asyncio.sleep(self.IDLE_GRACE)
        for caller in list(self.callers):
            caller.close_if_idle()
        while self.callers:
            await asyncio.sleep(0.02)

    def close(self) -> None:
        self.stop_accepting()
        for caller in list(self.callers):
            caller.reset()

    def stop_accepting(self) -> None:
        self.draining = True
        if self._server is not None:
            self._server.close()
            self._server = None

    def _turn_away(self, caller: Caller, detail: str) -> None:
        self._refused.add(caller)
        linger = len(self._refused) <= MOST_REFUSALS_KEPT
        caller.turn_away(Problem(503, "too_many_connections", detail), linger)
