"""Which workers can serve which sub-queues."""

from typing import Final, TypeVar

from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.ticket import ANY_SLOT, Need
from snakeline.core.worker import Worker

Item = TypeVar("Item")

# A placed model on this few workers has a sub-queue only while tickets wait. Else each event on a
# worker would cost as much as it has models.
FEW: Final = 4


class WorkerIndex:
    """A pool's workers and sub-queues, indexed so that neither is searched for the other."""

    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.subqueues: dict[Need, SubQueue] = {}
        self._holders: dict[str, dict[Worker, None]] = {}  # By resource.
        self._claimants: dict[str, dict[SubQueue, None]] = {}  # Likewise.
        self.anywhere = self.open(ANY_SLOT)

    def add(self, worker: Worker, now: float) -> None:
        if worker.name in self.workers:
            raise ValueError(f"the pool already has a worker named {worker.name}")
        self.workers[worker.name] = worker
        for resource, amount in list(worker.capacity.items()):
            self.set_amount(worker, resource, amount, now)

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.name]
        for resource in worker.capacity:
            _unlist(self._holders, resource, worker)
        for subqueue in list(worker.subqueues):
            subqueue.remove(worker)
            self.tidy(subqueue)

    def set_amount(self, worker: Worker, resource: str, amount: int, now: float) -> None:
        if amount:
            worker.capacity[resource] = amount
            worker.used.setdefault(resource, 0)
            self._holders.setdefault(resource, {})[worker] = None
        elif worker.capacity.pop(resource, None) is not None:
            _unlist(self._holders, resource, worker)
            if not worker.used[resource]:
                del worker.used[resource]
            if len(worker.used) > len(worker.capacity):  # Some were in use when they went.
                held = worker.capacity
                worker.used = {name: n for name, n in worker.used.items() if n or name in held}
        for subqueue in list(self._claimants.get(resource, ())):
            able, listed = worker.can_serve(subqueue.need), worker in subqueue.workers
            if able and not listed:
                subqueue.add(worker)
                subqueue.note_outage(now)
            elif listed and not able:
                subqueue.remove(worker)
                subqueue.note_outage(now)
                self.tidy(subqueue)

    def open(self, need: Need) -> SubQueue:
        """Make the sub-queue for a need that has none."""
        subqueue = self.subqueues[need] = SubQueue(need)
        for resource, _ in need.claims:
            self._claimants.setdefault(resource, {})[subqueue] = None
        for worker in self._candidates(need):
            if worker.can_serve(need):
                subqueue.add(worker)
                subqueue.offer(worker)
        subqueue.note_outage(0.0)
        return subqueue

    def tidy(self, subqueue: SubQueue) -> None:
        """Drop an empty sub-queue that is cheap to make again, so that odd needs leave nothing."""
        need = subqueue.need
        cheap = len(subqueue.workers) <= (0 if need.model is None else FEW) or need.worker
        if subqueue.tickets or need == ANY_SLOT or not cheap:
            return
        del self.subqueues[need]
        for resource, _ in need.claims:
            _unlist(self._claimants, resource, subqueue)
        for worker in list(subqueue.workers):
            subqueue.remove(worker)

    def free_among_few(self, need: Need) -> Worker | None:
        """The best free worker for a placed model without a sub-queue, if that is quick to say."""
        best = None
        holders = self._holders.get(need.claims[0][0], ())
        for worker in holders if len(holders) <= FEW else ():
            is_free = worker.can_serve(need) and worker.has_room(need)
            if is_free and (best is None or worker.standing < best.standing):
                best = worker
        return best

    def _candidates(self, need: Need) -> list[Worker]:
        if need.worker is not None:
            return [self.workers[need.worker]] if need.worker in self.workers else []
        fewest = min((self._holders.get(resource, {}) for resource, _ in need.claims), key=len)
        return list(fewest)


def _unlist(index: dict[str, dict[Item, None]], resource: str, item: Item) -> None:
    del index[resource][item]
    if not index[resource]:
        del index[resource]
