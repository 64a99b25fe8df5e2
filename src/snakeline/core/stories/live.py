"""The tickets that wait or run now."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import nsmallest

from snakeline.core.queue.fair_order import rank
from snakeline.core.scheduler import Scheduler
from snakeline.core.ticket import Ticket, Wait


@dataclass(frozen=True, slots=True)
class Standing:
    ticket: Ticket
    age: float
    waited: float
    wait: Wait | None
    """Why it waits, or last waited; None if it never did."""
    worker: str | None
    """Where it is running now."""
    expected: float | None
    """The seconds of work that requests of its kind have taken."""


def standing(scheduler: Scheduler, ticket: Ticket, now: float) -> Standing:
    lease = ticket.lease
    wait = ticket.wait
    if lease is None and ticket.ending is None:
        wait = scheduler.queue.wait_of(ticket)
    estimate = scheduler.learning.costs.of_kind(ticket)
    return Standing(
        ticket=ticket,
        age=now - ticket.arrived,
        waited=ticket.waited(lease.started if lease else min(now, ticket.ended)),
        wait=wait,
        worker=lease.worker.name if lease else None,
        expected=estimate.mean if estimate.count else None,
    )


def waiting(scheduler: Scheduler, most: int, now: float) -> list[Standing]:
    """Those at the front of the queue, in the order in which they should start."""
    learning = scheduler.learning
    ranked = [(rank(ticket), ticket) for ticket in learning.preference.held]
    for subqueue in scheduler.index.subqueues.values():
        ranked += subqueue.line.forecast(most, learning.costs.overall.mean)
    front = nsmallest(most, ranked, lambda pair: pair[0])
    return [standing(scheduler, ticket, now) for _, ticket in front]


def running(scheduler: Scheduler, most: int, now: float) -> list[Standing]:
    """The oldest of those that hold a slot."""
    tickets = sorted(holding_slots(scheduler), key=lambda ticket: ticket.number)
    return [standing(scheduler, ticket, now) for ticket in tickets[:most]]


def holding_slots(scheduler: Scheduler) -> Iterator[Ticket]:
    """Without loads that await the ledger's answer, which may yet be called off."""
    leases = (lease for worker in scheduler.index.workers.values() for lease in worker.leases)
    return (lease.ticket for lease in leases if lease.confirmed or lease.ticket.record)
