"""Decide whether a ticket whose attempt came to nothing is run again."""

from collections.abc import Hashable
from math import inf
from typing import cast

from snakeline.core.control import Control
from snakeline.core.plugin import Plugin
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.reasons import UNSENT, Ending, Result
from snakeline.core.state import Lease, Ticket

BURST = 10
TICKETS_PER_RETRY = 5
AVOIDS_FOR = 1.0  # After this many seconds, a worker that has refused is better than none.


class Retries(Plugin):
    """Work that a worker may have begun has a budget: a short burst, then one in a few tickets.

    Without it, a pool that breaks under load would be given more load for breaking.
    """

    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self._credit = float(BURST)
        self._tickets_seen = 0

    def has_another_worker(self, lease: Lease) -> bool:
        """Whether a ticket that its worker refuses may go elsewhere. A second refusal stands."""
        ticket, worker = lease.ticket, lease.worker
        if ticket.refused_by not in (None, worker.name):
            return False
        able = self.control.index.subqueues.get(ticket.need)
        others = self.control.index.able_to_serve(ticket.need) if able is None else able.in_service
        return any(each is not worker and each.in_service for each in others)

    def on_wait(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        if ticket.need.avoids:
            self.set_timer(ticket, now + AVOIDS_FOR)

    def on_wait_end(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        if ticket.need.avoids:
            self.set_timer(ticket, inf)

    def on_timer(self, key: Hashable, now: float) -> None:
        ticket = cast(Ticket, key)
        self.control.place_again(ticket, ticket.need._replace(avoids=None), now)

    def check_retry(self, ticket: Ticket, result: Result, now: float) -> Ending | None:
        policy, seen = self.control.policy, self.control.tickets_seen
        if result is UNSENT:
            is_late = ticket.waited(now) >= policy.queue_timeout and not ticket.need.background
            return Ending.NO_WORKER if is_late else None
        self._credit = min(self._credit + (seen - self._tickets_seen) / TICKETS_PER_RETRY, BURST)
        self._tickets_seen = seen
        if not ticket.repeatable or ticket.repeats >= policy.retries or self._credit < 1:
            return Ending.WORKER_BROKE
        self._credit -= 1
        return None
