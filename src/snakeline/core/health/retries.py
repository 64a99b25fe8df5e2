"""When a ticket that a worker may have begun is run again."""

from snakeline.core.ticket import Ticket

BURST = 10
TICKETS_PER_RETRY = 5


class RetryBudget:
    """Allows a short burst of retries, then one for every few tickets.

    Without it, a pool that breaks under load would be given more load for breaking.
    """

    def __init__(self) -> None:
        self._credit = float(BURST)
        self._tickets_seen = 0

    def spend(self, ticket: Ticket, most_repeats: int, tickets_seen: int) -> bool:
        """Say whether the ticket may run again, and charge for it if so."""
        earned = (tickets_seen - self._tickets_seen) / TICKETS_PER_RETRY
        self._credit = min(self._credit + earned, BURST)
        self._tickets_seen = tickets_seen
        if not ticket.repeatable or ticket.repeats >= most_repeats or self._credit < 1:
            return False
        self._credit -= 1
        ticket.repeats += 1
        return True
