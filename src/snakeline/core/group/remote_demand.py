"""What a scheduler knows of the other dispatchers: the slots that they use, and what waits there.

Their use is added to the workers' own, so the scheduler proposes only what should be confirmed. A
worker that gains room is left alone while another dispatcher has an older ticket for it. That one
sees the same books, and so takes it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from snakeline.core.queue.queue import MOST_PASSES
from snakeline.core.ticket import Need, Ticket
from snakeline.core.worker import Worker

if TYPE_CHECKING:
    from snakeline.core.scheduler import Scheduler

# A dispatcher that takes longer than this to take its turn is passed over until it is next heard.
TIME_TO_TAKE_A_TURN = 0.05

Place = tuple[int, float]
"""A ticket's priority and turn. The lowest goes first."""


def place_of(ticket: Ticket) -> Place:
    return ticket.share.priority, ticket.turn


class Waiter(NamedTuple):
    """The first ticket of one of another dispatcher's sub-queues."""

    place: Place
    member: str
    need: Need


class RemoteDemand:
    """Tell it all that has been heard, and then call `settle`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.dirty_needs: dict[Need, None] = {}  # The others have yet to be told of these.
        self.dirty_workers: dict[Worker, None] = {}
        self.times_passed_over = 0
        self._scheduler = scheduler
        self._waiters: dict[str, dict[tuple[str, Need], Waiter]] = {}  # By their first claim.
        self._stand_ins: dict[tuple[str, Need], Ticket] = {}  # For them, in placement's books.
        self._reach: dict[tuple[str, str], Mapping[str, int]] = {}
        self._passed_over: set[str] = set()
        self._left_for: dict[Worker, tuple[Waiter, float]] = {}
        self._recounted: dict[Worker, None] = {}
        scheduler.others = self
        scheduler.queue.dirty = self.dirty_needs

    def set_use(self, worker: Worker, elsewhere: dict[str, int], leases: int) -> None:
        if (elsewhere, leases) == (worker.elsewhere, worker.leases_elsewhere):
            return
        used = worker.used
        for resource, amount in worker.elsewhere.items():
            used[resource] -= amount
            if not used[resource] and resource not in worker.capacity:
                del used[resource]
        for resource, amount in elsewhere.items():
            used[resource] = used.get(resource, 0) + amount
        worker.elsewhere, worker.leases_elsewhere = elsewhere, leases
        worker.turn = -1  # Not on offer until it has been filled.
        self._recounted[worker] = None

    def set_reach(self, member: str, worker: str, capacity: Mapping[str, int] | None) -> None:
        """What the worker has in that dispatcher's view; None if it gives the worker no work."""
        if capacity is None:
            self._reach.pop((member, worker), None)
        else:
            self._reach[member, worker] = capacity

    def set_waiter(self, member: str, need: Need, place: Place | None) -> None:
        key, resource = (member, need), need.claims[0][0]
        waiters = self._waiters.setdefault(resource, {})
        waiters.pop(key, None)
        if place is not None:
            waiters[key] = Waiter(place, member, need)
        elif not waiters:
            del self._waiters[resource]
        if need.model is not None and (placement := self._scheduler.placement):
            # So every dispatcher wants the same loads, and none evicts what another awaits.
            former = self._stand_ins.pop(key, None)
            if place is not None:
                stand_in = self._stand_ins[key] = Ticket(None, need)
                stand_in.arrived = place[1]
                placement.note_waiting(stand_in, need.model, at_front=False)
            if former is not None:
                placement.note_gone(former, need.model)

    def note_heard(self, member: str) -> None:
        self._passed_over.discard(member)

    def settle(self, now: float) -> None:
        workers = self._recounted | dict.fromkeys(self._left_for)
        self._recounted.clear()
        for worker in workers:
            if self._scheduler.index.workers.get(worker.name) is worker:
                self._scheduler.reopen(worker, now)
            else:
                self._left_for.pop(worker, None)

    # From the scheduler

    def take_back(self, worker: Worker) -> None:
        """It is about to be filled, which asks `go_first` again."""
        if worker in self._left_for:
            worker.withheld = False

    def go_first(self, worker: Worker, ticket: Ticket | None, now: float) -> bool:
        """Whether the worker is withheld, since its room is for a ticket that waits elsewhere."""
        former = self._left_for.pop(worker, None)
        waiter = self._first_for(worker) if self._waiters and worker.is_shared else None
        if waiter is None or (ticket is not None and self._may_pass(ticket, waiter)):
            return False
        until = former[1] if former and former[0] == waiter else now + TIME_TO_TAKE_A_TURN
        self._left_for[worker] = waiter, until
        worker.withheld = True
        if self not in self._scheduler.timers:
            self._scheduler.timers.set(self, until)
        return True

    def fall_due(self, now: float) -> None:
        late = {waiter.member for waiter, until in self._left_for.values() if until <= now}
        self.times_passed_over += len(late)
        self._passed_over |= late
        self.settle(now)
        if self._left_for:
            self._scheduler.timers.set(self, min(until for _, until in self._left_for.values()))

    def _may_pass(self, ticket: Ticket, waiter: Waiter) -> bool:
        if place_of(ticket) <= waiter.place:
            return True
        is_starving = ticket.need.background and self._scheduler.queue.passes > MOST_PASSES
        return is_starving or set(ticket.need.claims).isdisjoint(waiter.need.claims)

    def _first_for(self, worker: Worker) -> Waiter | None:
        return min(
            (
                waiter
                for resource in self._waiters.keys() & worker.capacity.keys()
                for waiter in self._waiters[resource].values()
                if waiter.member not in self._passed_over and self._would_take(waiter, worker)
            ),
            key=lambda waiter: waiter[:2],
            default=None,
        )

    def _would_take(self, waiter: Waiter, worker: Worker) -> bool:
        need, capacity = waiter.need, self._reach.get((waiter.member, worker.name))
        if capacity is None or need.worker not in (None, worker.name):
            return False
        for number, (resource, amount) in enumerate(need.claims):
            is_placed = need.model is not None and not number  # Copies are common knowledge.
            most = (worker.capacity if is_placed else capacity).get(resource, 0)
            if worker.used.get(resource, 0) + amount > most:
                return False
        return True
