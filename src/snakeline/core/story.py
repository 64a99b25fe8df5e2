"""What has happened to tickets, and why."""

from dataclasses import dataclass
from heapq import nsmallest

from snakeline.core.policies.line import rank
from snakeline.core.scheduler import Scheduler
from snakeline.core.ticket import Attempt, Ending, Ticket, Wait


@dataclass(frozen=True, slots=True)
class Story:
    ticket: Ticket
    age: float
    waited: float
    wait: Wait | None
    """Why it waits, or last waited; None if it never did."""
    retried: tuple[Attempt, ...]
    worker: str | None
    """Where it is running now."""
    ending: Ending | None
    expected: float | None
    """The seconds of work that requests of its kind have taken."""


def tell(scheduler: Scheduler, ticket: Ticket, now: float) -> Story:
    """The story of a ticket that is waiting or running, or was refused."""
    lease = ticket.lease
    wait = ticket.wait
    if lease is None and ticket.ending is None:
        wait = scheduler.queue.wait_of(ticket)
    estimate = scheduler.learning.costs.of_kind(ticket)
    return Story(
        ticket=ticket,
        age=now - ticket.arrived,
        waited=ticket.waited(lease.started if lease else min(now, ticket.ended)),
        wait=wait,
        retried=ticket.attempts,
        worker=lease.worker.name if lease else None,
        ending=ticket.ending,
        expected=estimate.mean if estimate.count else None,
    )


def waiting(scheduler: Scheduler, most: int, now: float) -> list[Story]:
    """The stories at the front of the queue, in the order in which they should start."""
    learning = scheduler.learning
    ranked = [(rank(ticket), ticket) for ticket in learning.preference.held]
    for subqueue in scheduler.roster.subqueues.values():
        ranked += subqueue.line.forecast(most, learning.costs.overall.mean)
    return [tell(scheduler, each, now) for _, each in nsmallest(most, ranked, lambda pair: pair[0])]


def running(scheduler: Scheduler, most: int, now: float) -> list[Story]:
    """The oldest stories among those that hold a slot."""
    leases = (lease for worker in scheduler.roster.workers.values() for lease in worker.leases)
    tickets = sorted((lease.ticket for lease in leases), key=lambda ticket: ticket.number)
    return [tell(scheduler, ticket, now) for ticket in tickets[:most]]
