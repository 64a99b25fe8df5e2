"""Wait for a pool to have a worker. A ticket does that, since only demand may start one."""

import asyncio
from time import monotonic

from snakeline.core.need import NO_SLOT
from snakeline.core.reasons import UNSENT, Ending
from snakeline.core.record import AWAIT, Record
from snakeline.core.state import Lease, Ticket
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.proxy import problems
from snakeline.proxy.routing import Destination
from snakeline.wire.problem import Problem


class FirstWorker:
    """Within its block a swapped server is kept running, though none of its slots is taken."""

    def __init__(self, destination: Destination, deadline: float) -> None:
        self.found: asyncio.Future[LiveWorker | Problem] = asyncio.Future()
        self._destination, self._pool = destination, destination.dispatcher
        need = self._pool.catalog.need_of("", NO_SLOT)
        record = Record(b"", AWAIT, "a worker", monotonic())
        self._ticket = Ticket(self, need, deadline, record=record)
        self._lease: Lease | None = None

    def __enter__(self) -> "FirstWorker":
        self._pool.submit(self._ticket)
        return self

    def __exit__(self, *_: object) -> None:
        self._give_up_ticket()

    def start(self, lease: Lease, worker: LiveWorker) -> None:
        self._lease = lease
        if not self.found.done():
            self.found.set_result(worker)
        if self._ticket.need.model is None:  # This ticket does take a slot.
            self._give_up_ticket()

    def refuse(self, ending: Ending) -> None:
        if not self.found.done():
            self.found.set_result(problems.for_ticket(self._ticket, ending, self._destination))

    def abandon(self) -> None:
        self._lease = None

    def _give_up_ticket(self) -> None:
        lease, self._lease, self._ticket.owner = self._lease, None, None
        self._pool.leave(self._ticket)
        if lease is not None:
            self._pool.release(lease, UNSENT)
