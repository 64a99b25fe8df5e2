"""Run snakeline's own scheduler on virtual time."""

from heapq import heappop, heappush
from itertools import count
from math import inf

from snakeline.core.blocks import DOWN
from snakeline.core.build import FullScheduler
from snakeline.core.commands import Start
from snakeline.core.control import Policy
from snakeline.core.model import need_of
from snakeline.core.need import ANY_SLOT, CALLS
from snakeline.core.placement.records import Load
from snakeline.core.placement.rules import Rules
from snakeline.core.reasons import OK
from snakeline.core.state import Lease, Ticket, Worker
from snakeline.lab.outcome import Fleet, Outcome
from snakeline.lab.workload import Workload

# Nothing is refused, so that every policy is judged on the same requests.
_PATIENT = Policy(queue_limit=2**60, queue_timeout=inf, stuck_timeout=inf, retries=0)


def run_snakeline(workload: Workload, fleet: Fleet) -> Outcome:
    scheduler = _scheduler_for(workload, fleet)
    placement, commands, timers = scheduler.placement, scheduler.commands, scheduler.timers
    numbers = {worker: n for n, worker in enumerate(scheduler.index.workers.values())}
    arrivals, works, models = [*workload.arrivals, inf], workload.works, workload.models
    needs = {name: need_of(name, is_placed=True) for name in set(models)}
    outcome = Outcome([0.0] * len(workload), [0] * fleet.workers)
    endings: list[tuple[float, int, Lease]] = []
    order, upcoming, unstarted = count(), 0, len(workload)

    while unstarted:
        next_ending = endings[0][0] if endings else inf
        now = min(next_ending, arrivals[upcoming], timers.next_due)
        if now == inf:
            raise RuntimeError("the scheduler has left requests waiting for ever")
        if now == next_ending:
            lease = heappop(endings)[2]
            if placement is not None and isinstance(load := lease.ticket, Load):
                placement.unloaded(load, now)
                placement.loaded(load, fleet.slots, now)
            else:
                scheduler.finish(lease, OK, now)
        elif now == arrivals[upcoming]:
            scheduler.submit(Ticket(upcoming, needs[models[upcoming]] if models else ANY_SLOT), now)
            upcoming += 1
        else:
            scheduler.tick(now)
        scheduler.settle(now)
        while commands:
            command = commands.popleft()
            assert isinstance(command, Start), command
            lease = command.lease
            ticket, worker = lease.ticket, numbers[lease.worker]
            if isinstance(ticket, Load):
                took = fleet.load_time
                outcome.loads[worker, int(ticket.arrived)] += ticket.copy is not None
            else:
                took = works[ticket.owner]
                outcome.waits[ticket.owner] = now - ticket.arrived
                outcome.served[worker] += 1
                unstarted -= 1
            heappush(endings, (now + took, next(order), lease))
    outcome.hits = placement.counts.hits if placement else 0
    return outcome


def _scheduler_for(workload: Workload, fleet: Fleet) -> FullScheduler:
    rules = Rules(fleet.models_per_worker, loads_per_worker=fleet.loads_per_worker)
    start = workload.arrivals[0]
    scheduler = FullScheduler(_PATIENT, rules if workload.models else None, start)
    if scheduler.placement:
        scheduler.placement.add_names(set(workload.models))
    for number in range(fleet.workers):
        worker = Worker(str(number), {CALLS: fleet.slots})
        scheduler.add_worker(worker, start)
        scheduler.set_block(worker, DOWN, False, start)
        scheduler.settle(start)
    return scheduler
