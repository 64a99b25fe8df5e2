"""Decide whether a ticket whose attempt came to nothing is run again."""

from snakeline.core.control import Control
from snakeline.core.plugin import Plugin
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.reasons import UNSENT, Ending, Result
from snakeline.core.state import Lease, Ticket, Worker

BURST = 10
TICKETS_PER_RETRY = 5


class Retries(Plugin):
    """Work that a worker may have begun has a budget: a short burst, then one in a few tickets.

    Without it, a pool that breaks under load would be given more load for breaking.
    """

    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self._credit = float(BURST)
        self._tickets_seen = 0
        self._refused: dict[Ticket, None] = {}  # Those that wait for any worker but one.
        self._has_changed = False

    def has_another_worker(self, lease: Lease) -> bool:
        """Whether a ticket that its worker has refused may be sent elsewhere, as it may once."""
        need = lease.ticket.need
        able = self.control.index.able_to_serve(need)
        return need.avoids is None and any(w is not lease.worker and w.in_service for w in able)

    def on_wait(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        if ticket.need.avoids and subqueue is not None:
            self._refused[ticket], self._has_changed = None, True

    def on_wait_end(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        if self._refused:
            self._refused.pop(ticket, None)

    def on_change(self, worker: Worker, now: float) -> None:
        self._has_changed = True

    def settle(self, now: float) -> bool:
        """When the other workers have gone, the one that refused a ticket is better than none."""
        if self._has_changed:
            for ticket in self._refused:
                if not self.control.index.subqueues[ticket.need].in_service:
                    self.control.place_again(ticket, ticket.need._replace(avoids=None), now)
                    return True
            self._has_changed = False
        return False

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
