"""The tickets that have one need, and the workers that could serve them."""

from heapq import heapify, heappop, heappush

from snakeline.core.counters import StartCounter
from snakeline.core.fifo import Fifo
from snakeline.core.queue.fair_order import FairOrder
from snakeline.core.ticket import Need, Wait
from snakeline.core.worker import Worker

Outage = tuple[float, float | None]
"""The seconds without a worker in service so far, and since when there is none, if that is so."""


def outage_until(outage: Outage, now: float) -> float:
    seconds, since = outage
    return seconds if since is None else seconds + now - since


class SubQueue:
    """Between events it has waiting tickets or free workers, never both."""

    def __init__(self, need: Need) -> None:
        self.need = need
        self.tickets = Fifo()  # The oldest first.
        self.line = FairOrder()  # The same tickets, in the order in which they start.
        self.workers: dict[Worker, None] = {}
        self.in_service: dict[Worker, None] = {}
        # For stories, to which only the changes in these matter.
        self.outage: Outage = (0.0, 0.0)
        self.turn = StartCounter.first()
        # By their standing. An entry lapses when its worker's turn moves on.
        self._free: list[tuple[float, int, Worker]] = []
        self._sweep_at = 0

    @property
    def wait(self) -> Wait:
        if self.need.follow_up:
            return Wait.SEQUENCE if self.need.worker is None else Wait.SLOTS_FULL
        if self.in_service:
            return Wait.SLOTS_FULL
        return Wait.NO_WORKER if self.need.model is None else Wait.MODEL

    def add(self, worker: Worker) -> None:
        self.workers[worker] = None
        worker.subqueues.append(self)
        self.note_service(worker)

    def remove(self, worker: Worker) -> None:
        del self.workers[worker]
        self.in_service.pop(worker, None)
        worker.subqueues.remove(self)

    def note_service(self, worker: Worker) -> None:
        if worker.in_service:
            self.in_service[worker] = None
        else:
            self.in_service.pop(worker, None)

    def note_outage(self, now: float) -> None:
        """Call this when it may have lost its last worker in service, or gained its first."""
        if bool(self.in_service) == (self.outage[1] is not None):
            self.outage = outage_until(self.outage, now), None if self.in_service else now

    def note_start(self, priority: int, now: float) -> None:
        self.turn = self.turn.pass_to(priority, now - outage_until(self.outage, now))

    def offer(self, worker: Worker) -> None:
        """List the worker as free, if it is. Call this once for each of its turns."""
        if worker.has_room(self.need):
            free = self._free
            load, turn = worker.standing
            heappush(free, (load, turn, worker))
            if len(free) > self._sweep_at:
                free[:] = [entry for entry in free if entry[1] == entry[2].turn]
                heapify(free)
                self._sweep_at = 2 * len(free) + 16

    def best(self) -> Worker | None:
        """The free worker that should get the next ticket."""
        free = self._free
        while free:
            _, turn, worker = free[0]
            if turn == worker.turn:
                return worker
            heappop(free)
        return None
