"""Bind wanted loads to workers, late: when one has a free load slot and can make room.

As with tickets there are two moves. `place` runs when a model wants a copy, and `fill` when a
worker may have gained a load slot or room.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from snakeline.core.control import Control
from snakeline.core.need import CALLS
from snakeline.core.placement.ensembles import with_users
from snakeline.core.placement.eviction import Evictor, Plan
from snakeline.core.placement.inventory import Inventory
from snakeline.core.placement.load_queue import LoadQueue
from snakeline.core.placement.records import (
    LOAD_NEED,
    LOADING,
    LOADS,
    Copy,
    Device,
    Eviction,
    Load,
    PlacedModel,
    Reason,
    State,
)
from snakeline.core.state import Worker

LOADS_REMEMBERED = 200


class Binder:
    def __init__(
        self, control: Control, inventory: Inventory, evictor: Evictor, freed: dict[Worker, None]
    ) -> None:
        """Each worker that is no longer reserved for one load is added to `freed`."""
        self._freed = freed
        self.executor: object = None  # It owns each load's ticket at first.
        self.wanted = LoadQueue()
        self.recent: deque[Load] = deque(maxlen=LOADS_REMEMBERED)
        self._control = control
        self._inventory = inventory
        self._evictor = evictor
        self._latest_size = 0

    def want(self, model: PlacedModel, reason: Reason | None, now: float) -> None:
        """Queue the model for a load. A reason of None takes it out of that queue."""
        if model.wanted is not None:
            self.wanted.remove(model)
            self.unreserve(model, now)
        model.wanted = reason
        if reason is not None:
            if not model.failed_on:  # A retry keeps its place.
                model.wanted_since = now
            self.wanted.add(model)
            self.place(model, now)

    def place(self, model: PlacedModel, now: float) -> None:
        """Free room is best, then a worker without a backlog, then the least loss."""
        if not self._inventory.open_count:
            return
        options = self._options(model, self._inventory.shortlist(), now, force=False)
        best = min(options, key=self._rank, default=None)
        best = best or next(self._options(model, self._inventory.all_open(), now, False), None)
        if best is not None:
            self._begin(model, *best, self._inventory.open_count, now)
        elif self._is_overdue(model, now):
            options = self._options(model, self._inventory.all_open(), now, force=True)
            if (best := next(options, None)) is not None:
                self._reserve(model, *best, now)

    def fill(self, device: Device, now: float) -> None:
        while self._inventory.relist(device, self._evictor.rules, self._latest_size):
            if not (
                (self.wanted and self._load_oldest(device, now))
                or self._unload_surplus(device, now)
            ):
                return

    def unreserve(self, model: PlacedModel, now: float) -> None:
        device, model.reserved = model.reserved, None
        if device is not None:
            device.reserved_for = None
            for copy in list(device.copies.values()):
                if copy.closed and not copy.surplus:
                    copy.closed = False
                    self._inventory.update(copy, now)
            self._freed[device.worker] = None

    def _load_oldest(self, device: Device, now: float) -> bool:
        for model in [device.reserved_for] if device.reserved_for else self.wanted.front():
            for _, plan in self._options(model, [device], now, force=False):
                self._begin(model, device, plan, 0, now)
                return True
            if self._is_overdue(model, now):
                for _, plan in self._options(model, [device], now, force=True):
                    self._reserve(model, device, plan, now)
                    return False
        return False

    def _options(
        self, model: PlacedModel, devices: Iterable[Device], now: float, force: bool
    ) -> Iterator[tuple[Device, Plan]]:
        for device in devices:
            worker = device.worker
            if model.name in device.copies or worker.name in model.failed_on or device.doubts:
                continue
            if device.reserved_for not in (None, model) or not worker.has_room(LOAD_NEED):
                continue
            if model.wanted is Reason.CROWDED and worker.used[CALLS] >= worker.slots:
                continue  # A further copy there would only wait as well.
            if (plan := self._evictor.plan(device, model, now, force)) is not None:
                yield device, plan

    def _is_overdue(self, model: PlacedModel, now: float) -> bool:
        waited_enough = now >= model.wanted_since + self._evictor.rules.swap_after
        return waited_enough and model.reserved is None and model.wanted is not Reason.CROWDED

    def _reserve(self, model: PlacedModel, device: Device, plan: Plan, now: float) -> None:
        """Let the victims run dry. The load is not bound yet: room may come elsewhere first."""
        model.reserved, device.reserved_for = device, model
        for copy in plan.victims:
            copy.closed = True
            self._inventory.update(copy, now)

    def _unload_surplus(self, device: Device, now: float) -> bool:
        """Unload surplus copies, and any beyond the limits that a worker came with."""
        if device.doubts:  # It may hold an ensemble whose parts are not known yet.
            return False
        victims = self._idle_surplus(device) if device.surplus else []
        rules = self._evictor.rules
        is_over = device.count > rules.models_per_worker or device.memory > rules.memory
        if is_over and not victims and not device.worker.used[LOADS]:
            plan = self._evictor.plan(device, None, now, force=False)
            victims = [each for each in plan.victims if not each.unload_failed] if plan else []
        if victims:
            load = self._load_on(device, Reason.SURPLUS, victims, now)
            load.arrived = now
            self._start(load, now)
        return bool(victims)

    def _idle_surplus(self, device: Device) -> list[Copy]:
        users = self._evictor.ensembles.users_on(device)
        victims: dict[Copy, None] = {}
        for copy in device.surplus:
            going = with_users(copy, users)
            if not any(each.running or each.state in (LOADING, State.UNLOADING) for each in going):
                victims.update(dict.fromkeys(going))
        return list(victims)

    def _begin(
        self, model: PlacedModel, device: Device, plan: Plan, among: int, now: float
    ) -> None:
        assert model.wanted is not None
        load = self._load_on(device, model.wanted, list(plan.victims), now)
        load.arrived, load.waiters = model.wanted_since, len(model.waiting)
        load.choices, load.forced = among, model.reserved is device
        load.copy = self._inventory.add(model, device, LOADING, now)
        self._inventory.share_room(load)
        self._latest_size = model.size
        self._start(load, now)
        self.want(model, None, now)

    def _load_on(self, device: Device, reason: Reason, victims: list[Copy], now: float) -> Load:
        load = Load(device, reason, victims, now)
        load.evictions = tuple(
            Eviction(each.model.name, self._evictor.next_use(each, now)) for each in victims
        )
        load.victims_were = [(copy.state, copy.since) for copy in victims]
        for copy in victims:
            self._inventory.set_state(copy, State.UNLOADING, now)
        return load

    def _start(self, load: Load, now: float) -> None:
        load.owner = self.executor
        self.recent.append(load)
        self._inventory.unlist(load.device)  # It rejoins at the back if it has another load slot.
        self._control.start_on(load, load.device.worker, now)

    def _rank(self, option: tuple[Device, Plan]) -> tuple[bool, bool, float]:
        device, plan = option
        has_backlog = any(each.tickets for each in self._control.index.subqueues_of[device.worker])
        return bool(plan.victims), has_backlog, plan.loss
