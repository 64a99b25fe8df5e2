"""Affinity: prefer the worker that last served the key which a ticket's caller gave."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Final

from snakeline.core.control import Control, Policy
from snakeline.core.need import Need
from snakeline.core.plugin import Nominee, Scorer
from snakeline.core.reasons import Choice, Wait
from snakeline.core.state import Lease, Ticket, Worker

MOST_KEYS = 65_536
LEAST_HELD: Final = 2
# While its slots are only a guess, a warm worker may run this much more than the least busy one.
LOAD_FACTOR: Final = 1.5
LOAD_EXTRA: Final = 4


@dataclass(slots=True)
class _Cache:
    """What one process remembers for one model."""

    worker: Worker | None
    """None once the process or the model has gone."""


def warm_nominee(warm: Worker, need: Need, policy: Policy) -> Nominee:
    most_held = max(warm.slots_for(need), LEAST_HELD)
    return Nominee(warm, Wait.WARM_WORKER, most_held, policy.affinity_wait)


class Warmth(Scorer):
    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self.hits = 0
        self.misses = 0
        self._homes: OrderedDict[int, _Cache] = OrderedDict()
        self._caches: dict[Worker, dict[str, _Cache]] = {}  # By resource.

    @property
    def keys_known(self) -> int:
        return len(self._homes)

    def nominate(self, ticket: Ticket, free: Worker) -> Nominee | None:
        need, warm = ticket.need, self._home(ticket.hints.key)
        if warm is None or not (warm.in_service and warm.can_serve(need)):
            return None
        is_crowded = warm.load >= LOAD_FACTOR * free.load + LOAD_EXTRA
        if is_crowded and warm.has_room(need) and not warm.room_is_known(need):
            return None
        return warm_nominee(warm, need, self.control.policy)

    def delay(self, ticket: Ticket, worker: Worker, now: float) -> float:
        """The operator says what a warm worker is worth, by how long a ticket may wait for one."""
        home = self._home(ticket.hints.key)
        return 0.0 if home is None or home is worker else self.control.policy.affinity_wait

    def on_start(self, lease: Lease, now: float) -> None:
        key, worker = lease.ticket.hints.key, lease.worker
        if not key:
            return
        if (home := self._home(key)) is not None:
            self.hits += home is worker
            self.misses += home is not worker
            lease.choice = Choice.WARM if home is worker else Choice.NOT_WARM
        self.note(key, worker, lease.ticket.need.claims[0][0])

    def on_change(self, worker: Worker, now: float) -> None:
        """A worker that has been down may be a new process, so it is taken to be cold."""
        caches = self._caches.get(worker, {})
        for resource in list(caches):
            if not worker.ready or resource not in worker.capacity:
                caches.pop(resource).worker = None
        if not caches:
            self._caches.pop(worker, None)

    def note(self, key: int, worker: Worker, resource: str) -> None:
        """The worker has begun such a ticket, for this dispatcher or for another."""
        self._homes[key] = self._caches.setdefault(worker, {}).setdefault(resource, _Cache(worker))
        self._homes.move_to_end(key)
        if len(self._homes) > MOST_KEYS:
            self._homes.popitem(last=False)

    def _home(self, key: int) -> Worker | None:
        cache = self._homes.get(key) if key else None
        return None if cache is None else cache.worker
