"""Bind wanted loads to workers, late: when one has a free load slot and can make room.

As with tickets there are two moves. `place` runs when a model wants a copy, and `fill` when a
worker may have gained a load slot or room.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING

from snakeline.core.placement.books import (
    LOAD_NEED,
    LOADING,
    LOADS,
    Copy,
    Eviction,
    Load,
    PlacedModel,
    Reason,
    Shelf,
    State,
)
from snakeline.core.placement.ensembles import with_users
from snakeline.core.placement.eviction import Evictor, Plan
from snakeline.core.placement.shelves import Shelves
from snakeline.core.placement.wanted import Wanted
from snakeline.core.ticket import CALLS
from snakeline.core.worker import Worker

if TYPE_CHECKING:
    from snakeline.core.scheduler import Scheduler

LOADS_REMEMBERED = 200


class Binder:
    def __init__(
        self, scheduler: Scheduler, shelves: Shelves, evictor: Evictor, freed: dict[Worker, None]
    ) -> None:
        """Each worker that is no longer kept for one load is added to `freed`."""
        self._freed = freed
        self.wanted = Wanted()
        self.recent: deque[Load] = deque(maxlen=LOADS_REMEMBERED)
        self._scheduler = scheduler
        self._shelves = shelves
        self._evictor = evictor
        self._latest_size = 0

    def want(self, model: PlacedModel, reason: Reason | None, now: float) -> None:
        """None takes the wish back."""
        if model.wanted is not None:
            self.wanted.remove(model)
            self.stop_keeping(model, now)
        model.wanted = reason
        if reason is not None:
            if not model.failed_on:  # A retry keeps its place.
                model.wanted_since = now
            self.wanted.add(model)
            self.place(model, now)

    def place(self, model: PlacedModel, now: float) -> None:
        """Free room is best, then a worker without a backlog, then the least loss."""
        if not self._shelves.open_count:
            return
        options = self._options(model, self._shelves.shortlist(), now, force=False)
        best = min(options, key=_rank, default=None)
        best = best or next(iter(self._options(model, self._shelves.all_open(), now, False)), None)
        if best is not None:
            self._begin(model, *best, self._shelves.open_count, now)
        elif self._is_overdue(model, now):
            options = self._options(model, self._shelves.all_open(), now, force=True)
            if (best := next(iter(options), None)) is not None:
                self._keep(model, *best, now)

    def fill(self, shelf: Shelf, now: float) -> None:
        while self._shelves.relist(shelf, self._evictor.rules, self._latest_size):
            if not ((self.wanted and self._load_oldest(shelf, now)) or self._shed(shelf, now)):
                return

    def stop_keeping(self, model: PlacedModel, now: float) -> None:
        shelf, model.kept = model.kept, None
        if shelf is not None:
            shelf.kept_for = None
            for copy in list(shelf.copies.values()):
                if copy.closed and not copy.surplus:
                    copy.closed = False
                    self._shelves.refile(copy, now)
            self._freed[shelf.worker] = None

    def _load_oldest(self, shelf: Shelf, now: float) -> bool:
        for model in [shelf.kept_for] if shelf.kept_for else self.wanted.front():
            for _, plan in self._options(model, [shelf], now, force=False):
                self._begin(model, shelf, plan, 0, now)
                return True
            if self._is_overdue(model, now):
                for _, plan in self._options(model, [shelf], now, force=True):
                    self._keep(model, shelf, plan, now)
                    return False
        return False

    def _options(
        self, model: PlacedModel, shelves: Iterable[Shelf], now: float, force: bool
    ) -> Iterable[tuple[Shelf, Plan]]:
        for shelf in shelves:
            worker = shelf.worker
            if model.name in shelf.copies or worker.name in model.failed_on or shelf.doubts:
                continue
            if shelf.kept_for not in (None, model) or not worker.has_room(LOAD_NEED):
                continue
            if model.wanted is Reason.CROWDED and worker.used[CALLS] >= worker.slots:
                continue  # A further copy there would only wait as well.
            if (plan := self._evictor.plan(shelf, model, now, force)) is not None:
                yield shelf, plan

    def _is_overdue(self, model: PlacedModel, now: float) -> bool:
        waited_enough = now >= model.wanted_since + self._evictor.rules.swap_after
        return waited_enough and model.kept is None and model.wanted is not Reason.CROWDED

    def _keep(self, model: PlacedModel, shelf: Shelf, plan: Plan, now: float) -> None:
        """Let the victims run dry. The load is not bound yet: room may come elsewhere first."""
        model.kept, shelf.kept_for = shelf, model
        for copy in plan.victims:
            copy.closed = True
            self._shelves.refile(copy, now)

    def _shed(self, shelf: Shelf, now: float) -> bool:
        """Unload what is surplus, or beyond the limits, as a worker may have come."""
        if shelf.doubts:  # It may hold an ensemble whose parts are not known yet.
            return False
        victims = self._idle_surplus(shelf) if shelf.surplus else []
        rules = self._evictor.rules
        is_over = shelf.count > rules.models_per_worker or shelf.memory > rules.memory
        if is_over and not victims and not shelf.worker.used[LOADS]:
            plan = self._evictor.plan(shelf, None, now, force=False)
            victims = [each for each in plan.victims if not each.stubborn] if plan else []
        if victims:
            load = self._load_on(shelf, Reason.SURPLUS, victims, now)
            load.arrived = now
            self._start(load, now)
        return bool(victims)

    def _idle_surplus(self, shelf: Shelf) -> list[Copy]:
        users = self._evictor.ensembles.users_on(shelf)
        victims: dict[Copy, None] = {}
        for copy in shelf.surplus:
            going = with_users(copy, users)
            if not any(each.running or each.state in (LOADING, State.UNLOADING) for each in going):
                victims.update(dict.fromkeys(going))
        return list(victims)

    def _begin(self, model: PlacedModel, shelf: Shelf, plan: Plan, among: int, now: float) -> None:
        assert model.wanted is not None
        load = self._load_on(shelf, model.wanted, list(plan.victims), now)
        load.arrived, load.waiters = model.wanted_since, len(model.waiting)
        load.choices, load.forced = among, model.kept is shelf
        load.copy = self._shelves.add(model, shelf, LOADING, now)
        self._shelves.share_room(load)
        self._latest_size = model.size
        self._start(load, now)
        self.want(model, None, now)

    def _load_on(self, shelf: Shelf, reason: Reason, victims: list[Copy], now: float) -> Load:
        load = Load(shelf, reason, victims, now)
        load.evictions = tuple(
            Eviction(each.model.name, self._evictor.next_use(each, now)) for each in victims
        )
        load.victims_were = [(copy.state, copy.since) for copy in victims]
        for copy in victims:
            shelf.surplus.pop(copy, None)
            self._shelves.set_state(copy, State.UNLOADING, now)
        return load

    def _start(self, load: Load, now: float) -> None:
        self.recent.append(load)
        self._shelves.unlist(load.shelf)  # So that it goes to the back, if it has another slot.
        self._scheduler.start_on(load, load.shelf.worker, now)


def _rank(option: tuple[Shelf, Plan]) -> tuple[bool, bool, float]:
    shelf, plan = option
    return bool(plan.victims), any(each.tickets for each in shelf.worker.subqueues), plan.loss
