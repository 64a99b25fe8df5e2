"""The deliberate waits: a ticket may pass up a free worker for a warm or a much faster one.

It does so once, when its turn has come, and for a bounded time. Only as many are held as the
awaited workers can soon take, so a popular key or a burst spills over to the others.
"""

from itertools import chain, islice
from typing import NamedTuple

from snakeline.core.choice.speed import Speeds
from snakeline.core.choice.warmth import Warmth
from snakeline.core.costs import Costs
from snakeline.core.queue.index import WorkerIndex
from snakeline.core.ticket import Ticket, Wait
from snakeline.core.worker import Worker

MUCH_SLOWER = 2.0
LEAST_HELD = 2
# While its slots are unknown, a warm worker may run this much more than the least busy one.
WARM_LOAD_FACTOR, WARM_LOAD_EXTRA = 1.5, 4


class Hold(NamedTuple):
    wait: Wait
    worker: Worker | None
    """None if any fast one will do."""
    seconds: float


class Preference:
    def __init__(self, index: WorkerIndex, costs: Costs, speeds: Speeds) -> None:
        self.warmth = Warmth()
        self.held: dict[Ticket, Hold] = {}
        self._awaiting: dict[Worker | None, dict[Ticket, None]] = {}
        self._index = index
        self._costs = costs
        self._speeds = speeds

    @property
    def reasons(self) -> tuple[Wait, ...]:
        """For which tickets are held now."""
        for_faster = None in self._awaiting
        for_warm = len(self._awaiting) > for_faster
        return (Wait.WARM_WORKER,) * for_warm + (Wait.FASTER_WORKER,) * for_faster

    def choose(self, ticket: Ticket, free: Worker, affinity_wait: float) -> Worker | Hold:
        """`free` is the worker that it would get otherwise."""
        need = ticket.need
        if need.worker is not None or need.follow_up or need.background:
            return free
        may_wait = not (ticket.was_held or need.batching)
        if (warm := self._warm_worker(ticket)) is not None:
            if warm.has_room(need):
                most = WARM_LOAD_FACTOR * _load_on(free) + WARM_LOAD_EXTRA
                return warm if warm.knows_slots or _load_on(warm) < most else free
            if may_wait and len(self._awaiting.get(warm, ())) < max(warm.slots, LEAST_HELD):
                return Hold(Wait.WARM_WORKER, warm, affinity_wait)
        elif may_wait and free.latency_weight >= MUCH_SLOWER and self._may_go_anywhere(ticket):
            # Half of the time that it would lose there, so that the wait is well worth it.
            costs_to_spare = (free.latency_weight - 1) / 2
            if len(self._awaiting.get(None, ())) + 1 <= costs_to_spare * self._speeds.fast_slots:
                return Hold(Wait.FASTER_WORKER, None, costs_to_spare * self._costs.expected(ticket))
        return free

    def hold(self, ticket: Ticket, hold: Hold) -> None:
        ticket.was_held = True
        self.held[ticket] = hold
        self._awaiting.setdefault(hold.worker, {})[ticket] = None

    def release(self, ticket: Ticket) -> None:
        worker = self.held.pop(ticket).worker
        del self._awaiting[worker][ticket]
        if not self._awaiting[worker]:
            del self._awaiting[worker]

    def held_for(self, worker: Worker) -> list[Ticket]:
        return list(self._awaiting.get(worker, ()))

    def next_for(self, worker: Worker) -> Ticket | None:
        """The first held ticket that it would satisfy, and has room for."""
        own = self._awaiting.get(worker, ())
        for_any = islice(self._awaiting.get(None, ()), worker.slowness == 1)
        for ticket in chain(own, for_any):
            if worker.can_serve(ticket.need) and worker.has_room(ticket.need):
                return ticket
        return None

    def _may_go_anywhere(self, ticket: Ticket) -> bool:
        """Else the fast workers may be those that lack its model."""
        subqueue = self._index.subqueues.get(ticket.need)
        return subqueue is not None and len(subqueue.workers) == len(self._index.workers)

    def _warm_worker(self, ticket: Ticket) -> Worker | None:
        if not ticket.hints.keys:
            return None
        workers = self._index.workers
        worker = workers.get(self.warmth.home(ticket.hints.keys, len(workers)) or "")
        return worker if worker and worker.in_service and worker.can_serve(ticket.need) else None


def _load_on(worker: Worker) -> int:
    return len(worker.leases) + worker.leases_elsewhere
