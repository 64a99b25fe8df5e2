"""Bind wanted loads to devices, late: when one has a free load slot and can make room.

As with tickets there are two moves. `place` runs when a model wants a copy, and `fill` when a
device may have gained a load slot or room.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from math import inf

from snakeline.core.control import Control
from snakeline.core.need import CALLS
from snakeline.core.placement import cards
from snakeline.core.placement.ensembles import with_users
from snakeline.core.placement.eviction import Evictor
from snakeline.core.placement.inventory import Inventory
from snakeline.core.placement.load_queue import LoadQueue
from snakeline.core.placement.records import (
    ASLEEP,
    LOAD_NEED,
    LOADING,
    LOADS,
    READY,
    Copy,
    Device,
    Eviction,
    Load,
    PlacedModel,
    Reason,
    Site,
    State,
)
from snakeline.core.state import Worker

LOADS_REMEMBERED = 200


class Binder:
    def __init__(
        self, control: Control, inventory: Inventory, evictor: Evictor, freed: dict[Worker, None]
    ) -> None:
        """Each device's worker is added to `freed` when the device may have gained room."""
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
        among = self._inventory.open_count
        if among and (site := self.best_site(model, now)) is not None:
            self._begin_wanted(model, site, among, now)
            return
        if model.servers is not None:
            is_overdue = self._evictor.is_overdue(model, now)
            for sleeper in cards.misplaced_sleepers(model, self._evictor, now, is_overdue):
                self.discard(sleeper, now)
        self._make_way(model, self._inventory.all_open(), now)

    def fill(self, device: Device, now: float) -> None:
        while self._inventory.relist(device, self._evictor.rules, self._latest_size):
            if not (
                (self.wanted and self._load_oldest(device, now))
                or self._unload_surplus(device, now)
            ):
                return

    def best_site(self, model: PlacedModel, now: float) -> Site | None:
        """Free room is best, then a worker without a backlog, then the least loss."""
        sites = self.sites(model, self._inventory.shortlist(), now)
        best = min(sites, key=self._rank, default=None)
        return best or next(self.sites(model, self._inventory.all_open(), now), None)

    def sites(
        self, model: PlacedModel, devices: Iterable[Device], now: float, force: bool = False
    ) -> Iterator[Site]:
        """A whole server has few cards, so all of them are compared, whichever are given."""
        if model.servers is not None:
            yield from filter(None, [cards.best_site(model, self._evictor, now, force)])
            return
        for device in devices:
            worker = device.worker
            if model.name in device.copies or worker.name in model.failed_on or device.doubts:
                continue
            if device.reserved_for not in (None, model) or not worker.has_room(LOAD_NEED):
                continue
            if model.wanted is Reason.CROWDED and worker.used[CALLS] >= worker.slots:
                continue  # A further copy there would only wait as well.
            if (plan := self._evictor.plan(device, model, now, force)) is not None:
                yield Site((device,), worker, plan.victims, plan.loss)

    def begin(self, model: PlacedModel, site: Site, reason: Reason, now: float) -> Load:
        """Book the room, and have the load carried out."""
        inventory, present, woken = self._inventory, model.copies.get(site.worker), 0
        if present is not None and present.state is ASLEEP:
            woken = present.size
        sleepers = cards.sleepers_among(site, model.size - woken) if model.servers else {}
        load = self._load_on(site.devices[0], reason, list(site.victims), sleepers, now)
        load.woken = woken
        if present is not None and present.state is READY:
            load.reloads, present.is_reloading = present, True
            inventory.resize(present, present.size + model.size)
        else:
            if present is not None:
                inventory.remove(present, now)
            load.copy = inventory.enter(Copy(model, site.devices, site.worker, LOADING, now), now)
            inventory.share_room(load)
        self._latest_size = model.size
        self._start(load, now)
        return load

    def discard(self, copy: Copy, now: float) -> None:
        """The copy finishes what it has, and goes."""
        copy.surplus = True
        if copy.state in (READY, ASLEEP):
            copy.closed = True
            copy.device.surplus[copy] = None
            self._inventory.update(copy, now)
            self._freed[copy.device.worker] = None

    def unreserve(self, model: PlacedModel, now: float) -> None:
        devices, model.reserved = model.reserved, ()
        for device in devices:
            device.reserved_for = None
        for device in devices:
            for copy in list(device.copies.values()):
                is_in_the_way = any(each.reserved_for for each in copy.devices)
                if copy.closed and not (copy.surplus or is_in_the_way):
                    copy.closed = False
                    self._inventory.update(copy, now)
            self._freed[device.worker] = None

    def _load_oldest(self, device: Device, now: float) -> bool:
        for model in [device.reserved_for] if device.reserved_for else self.wanted.front():
            for site in self.sites(model, [device], now):
                self._begin_wanted(model, site, 0, now)
                return True
            self._make_way(model, [device], now)
            if device.reserved_for is not None:
                return False
        return False

    def _make_way(self, model: PlacedModel, devices: Iterable[Device], now: float) -> None:
        """Let an overdue model's victims run dry. Its load is not bound: room may come elsewhere.

        A whole server may reserve its cards before all its victims are known, and so asks again.
        Victims that are busy only with batches give way at once, or to another batch in turn.
        """
        if model.wanted is Reason.CROWDED or (model.reserved and model.servers is None):
            return
        sites = self.sites(model, devices, now, force=True)
        if not self._evictor.is_overdue(model, now):
            sites = filter(_stops_a_batch, sites)
        if model.is_only_for_lines:
            owes = self._evictor.owes_a_turn
            sites = filter(lambda s: all(owes(each, model, now) for each in s.victims), sites)
        site = next(sites, None)
        if site is None:
            self.unreserve(model, now)
            return
        for device in site.devices:
            if (later := device.reserved_for) not in (None, model):
                assert later is not None
                self.unreserve(later, now)
            device.reserved_for = model
        model.reserved = site.devices
        for copy in site.victims:
            if not copy.closed and copy.state is not ASLEEP:
                copy.closed = True
                self._inventory.update(copy, now)

    def _unload_surplus(self, device: Device, now: float) -> bool:
        """Unload surplus copies, and any beyond the limits that a worker came with."""
        if device.doubts:  # It may hold an ensemble whose parts are not known yet.
            return False
        victims = self._idle_surplus(device) if device.surplus else []
        rules = self._evictor.rules
        is_over = device.count > rules.models_per_worker or device.memory > device.capacity
        if is_over and not victims and not self._is_moving(device):
            plan = self._evictor.plan(device, None, now, force=False)
            victims = [each for each in plan.victims if not each.unload_failed] if plan else []
        if victims:
            self._start(self._load_on(device, Reason.SURPLUS, victims, {}, now), now)
        return bool(victims)

    def _is_moving(self, device: Device) -> bool:
        """A move that spans cards has a load slot on only the first."""
        leaving = (copy.state is State.UNLOADING for copy in device.copies.values())
        return bool(device.worker.used[LOADS]) or any(leaving)

    def _idle_surplus(self, device: Device) -> list[Copy]:
        users = self._evictor.ensembles.users_on(device)
        victims: dict[Copy, None] = {}
        for copy in device.surplus:
            going = with_users(copy, users)
            is_moving = any(c.is_reloading or c.state in (LOADING, State.UNLOADING) for c in going)
            if not (is_moving or any(each.running for each in going)):
                victims.update(dict.fromkeys(going))
        return list(victims)

    def _begin_wanted(self, model: PlacedModel, site: Site, among: int, now: float) -> None:
        assert model.wanted is not None
        is_forced = site.devices == model.reserved
        load = self.begin(model, site, model.wanted, now)
        load.arrived = load.order_time = model.wanted_since
        load.waiters, load.choices, load.forced = len(model.waiting), among, is_forced
        self.want(model, None, now)

    def _load_on(
        self,
        device: Device,
        reason: Reason,
        victims: list[Copy],
        sleepers: dict[Copy, int],
        now: float,
    ) -> Load:
        load = Load(device, reason, victims, now)
        load.arrived, load.sleepers = now, sleepers
        load.evictions = tuple(
            Eviction(each.model.name, self._evictor.next_use(each, now), each in sleepers)
            for each in victims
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

    def _rank(self, site: Site) -> tuple[bool, bool, float]:
        subqueues = self._control.index.subqueues_of[site.devices[0].worker]
        return bool(site.victims), any(each.tickets for each in subqueues), site.loss


def _stops_a_batch(site: Site) -> bool:
    return site.loss < inf and any(each.running or each.model.waiting for each in site.victims)
