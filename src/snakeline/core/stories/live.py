"""The tickets that wait or run now."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import nsmallest

from snakeline.core.control import Control
from snakeline.core.costs import Costs
from snakeline.core.queue.fair_order import rank
from snakeline.core.reasons import Wait
from snakeline.core.state import Ticket


@dataclass(frozen=True, slots=True)
class Progress:
    ticket: Ticket
    age: float
    waited: float
    wait: Wait | None
    """Why it waits, or last waited; None if it never did."""
    worker: str | None
    """Where it is running now."""
    expected: float | None
    """The seconds of work that requests of its kind have taken."""


def progress(control: Control, costs: Costs, ticket: Ticket, now: float) -> Progress:
    lease = ticket.lease
    wait = ticket.wait
    if lease is None and ticket.ending is None:
        wait = control.queue.wait_of(ticket)
    estimate = costs.of_kind(ticket)
    return Progress(
        ticket=ticket,
        age=now - ticket.arrived,
        waited=ticket.waited(lease.started if lease else min(now, ticket.ended)),
        wait=wait,
        worker=lease.worker.name if lease else None,
        expected=estimate.mean if estimate.count else None,
    )


def waiting(control: Control, costs: Costs, most: int, now: float) -> list[Progress]:
    """The tickets at the front of the queue, in the order in which they should start."""
    ranked = [(rank(ticket), ticket) for ticket in (*control.queue.held, *control.queue.aside)]
    for subqueue in control.index.subqueues.values():
        ranked += subqueue.order.forecast(most, costs.overall.mean)
    front = nsmallest(most, ranked, lambda pair: pair[0])
    return [progress(control, costs, ticket, now) for _, ticket in front]


def running(control: Control, costs: Costs, most: int, now: float) -> list[Progress]:
    """The oldest of the tickets that hold a slot."""
    tickets = sorted(holding_slots(control), key=lambda ticket: ticket.number)
    return [progress(control, costs, ticket, now) for ticket in tickets[:most]]


def holding_slots(control: Control) -> Iterator[Ticket]:
    """The tickets that have leases, except loads that await the ledger and may be called off."""
    leases = (lease for worker in control.index.workers.values() for lease in worker.leases)
    return (lease.ticket for lease in leases if lease.confirmed or lease.ticket.record)
