"""How much a pool has to do: the signal that it scales on."""

from time import monotonic
from typing import NamedTuple

from snakeline.dispatch.dispatcher import Dispatcher


class Demand(NamedTuple):
    work: int
    """Requests and jobs, waiting or running, without the waiting jobs of low priority."""
    patient_work: int
    longest_wait: float


def demand_on(dispatcher: Dispatcher) -> Demand:
    scheduler, now = dispatcher.scheduler, monotonic()
    work = scheduler.requests_waiting + sum(len(worker.leases) for worker in dispatcher.workers)
    waits = [
        next(iter(subqueue.tickets)).waited(now)
        for need, subqueue in scheduler.roster.subqueues.items()
        if subqueue.tickets and not need.background and need.worker is None
    ]
    if dispatcher.backlog is None:
        return Demand(work, 0, max(waits, default=0.0))
    backlog = dispatcher.backlog()
    patient = backlog.counts.low_priority
    urgent = backlog.counts.queued - patient
    return Demand(work + urgent, patient, max([*waits, backlog.longest_wait]))
