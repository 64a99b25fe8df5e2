"""Refuse waiting work that can no longer finish in time, so that slots go to work that can."""

from snakeline.core.costs import ENOUGH, Costs
from snakeline.core.ticket import Ticket

QUICK, SLOW = -2.0, 2.5  # Deviations from a kind's usual time.
DOUBT = 2.0  # A wait is hopeless only if it would be so at this many times the measured rate.
OVERLOADED = 0.2  # The share of deadlines missed.
MEMORY = 32


class Deadlines:
    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self._missed = 0.0  # The share of the latest.

    def note(self, missed: bool) -> None:
        self._missed += (missed - self._missed) / MEMORY

    def time_to_start(self, tickets: int, running: int) -> float:
        """Seconds in which that many waiting tickets start, at the measured rate; else zero."""
        overall = self._costs.overall
        return tickets * overall.mean / running if running and overall.count >= ENOUGH else 0.0

    def last_chance(self, ticket: Ticket) -> float:
        """If it starts later, even a quick run of its kind would miss its deadline."""
        return ticket.deadline - self._costs.of_kind(ticket).bound(QUICK)

    def is_hopeless(self, ticket: Ticket, ahead: int, running: int, now: float) -> bool:
        # Those ahead may be as quick as this one, while the pool's mean is of other models or jobs.
        likeness = min(self._costs.expected(ticket) / self._costs.overall.mean, 1)
        wait = likeness * self.time_to_start(ahead, running)
        return now + wait / DOUBT >= self.last_chance(ticket)

    def is_too_risky(self, ticket: Ticket, behind: int, running: int, now: float) -> bool:
        """In an overload some must go, and it is best those that may be computed for nothing.

        Enough are kept to fill every slot again.
        """
        if self._missed < OVERLOADED or behind <= running + 4:
            return False
        return now + self._costs.of_kind(ticket).bound(SLOW) > ticket.deadline
