"""Decide whether a ticket whose attempt came to nothing is run again."""

from snakeline.core.control import Control
from snakeline.core.plugin import Plugin
from snakeline.core.reasons import UNSENT, Ending, Result
from snakeline.core.state import Ticket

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
