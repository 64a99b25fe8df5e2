"""Affinity: prefer the worker that last served a ticket's key, or the start of its prompt."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Final

from snakeline.core.control import Control
from snakeline.core.plugin import Nominee, Scorer
from snakeline.core.reasons import Choice, Wait
from snakeline.core.state import Lease, Ticket, Worker

MOST_KEYS = 65_536
FORKS_TO_BE_COMMON: Final = 2
LEAST_HELD: Final = 2
# While its slots are only a guess, a warm worker may run this much more than the least busy one.
LOAD_FACTOR: Final = 1.5
LOAD_EXTRA: Final = 4


@dataclass(slots=True)
class _Cache:
    """What one process remembers for one model."""

    worker: Worker | None
    """None once the process or the model has gone."""


@dataclass(slots=True)
class _Entry:
    cache: _Cache
    forks: int = 0
    """How many prompts have gone on from here in a way of their own."""
    forked_at: int = 0
    gap: float = 0.0
    """Between those, in tickets."""


class Warmth(Scorer):
    """A ticket's keys are ever longer beginnings of its prompt, or the one that its caller gave."""

    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self.hits = 0
        self.misses = 0
        self._entries: OrderedDict[int, _Entry] = OrderedDict()
        self._caches: dict[Worker, dict[str, _Cache]] = {}  # By resource.
        self._tickets = 0

    @property
    def keys_known(self) -> int:
        return len(self._entries)

    def nominate(self, ticket: Ticket, free: Worker) -> Nominee | None:
        need, warm = ticket.need, self._home(ticket.hints.keys)
        if warm is None or not (warm.in_service and warm.can_serve(need)):
            return None
        is_crowded = warm.load >= LOAD_FACTOR * free.load + LOAD_EXTRA
        if is_crowded and warm.has_room(need) and not warm.room_is_known(need):
            return None
        return Nominee(warm, Wait.WARM_WORKER, max(warm.slots_for(need), LEAST_HELD))

    def delay(self, ticket: Ticket, worker: Worker) -> float:
        """The operator says what a warm worker is worth, by how long a ticket may wait for one."""
        home = self._home(ticket.hints.keys)
        return 0.0 if home is None or home is worker else self.control.policy.affinity_wait

    def on_start(self, lease: Lease, now: float) -> None:
        keys, worker = lease.ticket.hints.keys, lease.worker
        if not keys:
            return
        if (home := self._home(keys)) is not None:
            self.hits += home is worker
            self.misses += home is not worker
            lease.choice = Choice.WARM if home is worker else Choice.NOT_WARM
        self.note(keys, worker, lease.ticket.need.claims[0][0])

    def on_change(self, worker: Worker, now: float) -> None:
        """A worker that has been down may be a new process, so it is taken to be cold."""
        caches = self._caches.get(worker, {})
        for resource in list(caches):
            if not worker.ready or resource not in worker.capacity:
                caches.pop(resource).worker = None
        if not caches:
            self._caches.pop(worker, None)

    def note(self, keys: tuple[int, ...], worker: Worker, resource: str) -> None:
        """The worker has begun such a ticket, for this dispatcher or for another."""
        cache = self._caches.setdefault(worker, {}).setdefault(resource, _Cache(worker))
        depth, entry = self._deepest(keys)
        self._tickets += 1
        if entry is not None and depth < len(keys):
            entry.forks += 1
            entry.gap += (self._tickets - entry.forked_at - entry.gap) / min(entry.forks, 8)
            entry.forked_at = self._tickets
        entries = self._entries
        for key in keys:
            if key in entries:
                entries[key].cache = cache
                entries.move_to_end(key)
            else:
                entries[key] = _Entry(cache, forked_at=self._tickets)
        while len(entries) > MOST_KEYS:
            entries.popitem(last=False)

    def _home(self, keys: tuple[int, ...]) -> Worker | None:
        """The worker that has most of the prompt, unless that part is on them all."""
        if not keys:
            return None
        depth, entry = self._deepest(keys)
        if entry is None:
            return None
        # More prompts fork here than one worker should get, as after a shared system prompt.
        workers = len(self.control.index.workers)
        is_common = entry.forks >= FORKS_TO_BE_COMMON and entry.gap < 2 * workers
        return None if is_common and depth < len(keys) else entry.cache.worker

    def _deepest(self, keys: tuple[int, ...]) -> tuple[int, _Entry | None]:
        for depth in range(len(keys), 0, -1):
            if (entry := self._entries.get(keys[depth - 1])) is not None:
                return depth, entry
        return 0, None
