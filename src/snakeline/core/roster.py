"""Which workers can serve which sub-queues."""

from snakeline.core.subqueue import SubQueue
from snakeline.core.ticket import ANY_SLOT, Need
from snakeline.core.worker import Worker


class Roster:
    """A pool's workers and sub-queues, indexed so that neither is searched for the other."""

    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.subqueues: dict[Need, SubQueue] = {}
        self._holders: dict[str, dict[Worker, None]] = {}  # By resource.
        self._claimants: dict[str, dict[SubQueue, None]] = {}  # By the first resource claimed.
        self.open(ANY_SLOT)

    def add(self, worker: Worker) -> None:
        if worker.name in self.workers:
            raise ValueError(f"the pool already has a worker named {worker.name}")
        self.workers[worker.name] = worker
        for resource in worker.capacity:
            self._holders.setdefault(resource, {})[worker] = None
            for subqueue in self._claimants.get(resource, ()):
                if worker.can_serve(subqueue.need):
                    subqueue.add(worker)

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.name]
        for resource in worker.capacity:
            del self._holders[resource][worker]
            if not self._holders[resource]:
                del self._holders[resource]
        for subqueue in list(worker.subqueues):
            subqueue.remove(worker)
            self.tidy(subqueue)

    def open(self, need: Need) -> SubQueue:
        """Make the sub-queue for a need that has none."""
        subqueue = self.subqueues[need] = SubQueue(need)
        self._claimants.setdefault(need.claims[0][0], {})[subqueue] = None
        for worker in self._candidates(need):
            if worker.can_serve(need):
                subqueue.add(worker)
                subqueue.offer(worker)
        return subqueue

    def tidy(self, subqueue: SubQueue) -> None:
        """Drop an empty sub-queue that is cheap to make again, so that odd needs leave nothing."""
        need = subqueue.need
        if subqueue.tickets or need == ANY_SLOT or (subqueue.workers and need.worker is None):
            return
        del self.subqueues[need]
        resource = need.claims[0][0]
        del self._claimants[resource][subqueue]
        if not self._claimants[resource]:
            del self._claimants[resource]
        for worker in list(subqueue.workers):
            subqueue.remove(worker)

    def _candidates(self, need: Need) -> list[Worker]:
        if need.worker is not None:
            return [self.workers[need.worker]] if need.worker in self.workers else []
        fewest = min((self._holders.get(resource, {}) for resource, _ in need.claims), key=len)
        return list(fewest)
