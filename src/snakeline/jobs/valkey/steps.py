"""Run one of the job script's steps."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from snakeline.dispatch.gauges import JobCounts
from snakeline.group.connection import Argument, Away, Connection, Declined, Script, settle
from snakeline.group.server import Server
from snakeline.jobs.store import KeyReused, NoRoom, StoreAway, StoreError, TooManyJobs

T = TypeVar("T")

_SCRIPT = Script(Path(__file__).with_name("jobs.lua"))
_REFUSALS = {kind.__name__.encode(): kind for kind in (KeyReused, NoRoom, TooManyJobs)}


def as_fields(values: Mapping[str, Argument | None]) -> list[Argument]:
    """For a job's hash, in which what is None is left out."""
    return [each for name, value in values.items() if value is not None for each in (name, value)]


class Steps:
    def __init__(self, server: Server, me: str) -> None:
        self.counts: dict[str, JobCounts] = {}
        self.failure = ""  # Of the latest step, if the store declined it.
        self._server, self._me = server, me

    def run(
        self,
        connection: Connection,
        fence: int,
        read: Callable[[Any], T],
        step: str,
        *arguments: Argument,
    ) -> asyncio.Future[T]:
        """`read` is called as the result comes, and so in the order of the steps."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def take_in(reply: Any) -> None:
            if isinstance(reply, Away):
                settle(future, self._error_for(reply, connection))
                return
            result, counts = reply
            self.failure = ""
            self.counts.update((pool.decode(), JobCounts(*numbers)) for pool, numbers in counts)
            refusal = _REFUSALS.get(result) if isinstance(result, bytes) else None
            settle(future, refusal() if refusal else read(result))

        head = self._server.channels, self._me, fence, step
        connection.run(take_in, _SCRIPT, self._server.keys, *head, *arguments)
        return future

    def _error_for(self, away: Away, connection: Connection) -> StoreError:
        if not isinstance(away, Declined):
            return StoreAway(f"the store at {self._server.url} is away")
        must_join_again = away.code in ("NOSCRIPT", "READONLY", "FENCED")
        if must_join_again:
            connection.close(str(away))
        self.failure = f"the job store fails: {str(away).removeprefix('FORMAT ')[:200]}"
        return StoreAway(self.failure) if must_join_again else StoreError(self.failure)
