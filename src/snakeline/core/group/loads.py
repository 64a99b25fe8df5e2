"""Enter what other dispatchers do with models in this one's records of placement."""

from collections.abc import Iterable, Mapping
from math import inf

from snakeline.core.placement.placement import Placement
from snakeline.core.placement.records import LOADING, READY, Copy, Load, Reason, State
from snakeline.core.state import Worker

_MOVING = (LOADING, State.UNLOADING)


def what_is_left(load: Load, victims: Iterable[str]) -> dict[str, int]:
    """The slots of each copy that an ending load has left, or zero if it is unsettled."""
    names = [*victims, *([load.copy.model.name] if load.copy else ())]
    copies = (load.device.copies[name] for name in names if name in load.device.copies)
    return {copy.model.name: 0 if load.failure else copy.slots for copy in copies}


class LoadsElsewhere:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._inventory = placement.inventory

    def begin(self, worker: Worker, name: str | None, victims: Iterable[str], now: float) -> Load:
        """The load has no lease here, and only keeps the room."""
        inventory, device = self._inventory, self._inventory.of[worker]
        found = (device.copies.get(victim) for victim in victims)
        leaving = [copy for copy in found if copy and copy.state not in _MOVING]
        load = Load(device, Reason.REQUESTED, leaving, now)
        for copy in leaving:
            inventory.set_state(copy, State.UNLOADING, now)
        if name is not None and name not in device.copies:
            load.copy = inventory.add(self._placement.model(name), device, LOADING, now)
        elif name is not None and device.copies[name].state not in _MOVING:
            load.copy = device.copies[name]
            inventory.set_state(load.copy, LOADING, now)
        inventory.share_room(load)
        self._placement.dirty_workers[worker] = None
        return load

    def end(self, load: Load, left: Mapping[str, int] | None, failure: str, now: float) -> None:
        """Without `left`, as when its dispatcher has died, the worker must say what it holds."""
        placement, device = self._placement, load.device
        moved, load.victims = [copy for copy in (*load.victims, load.copy) if copy], []
        self._inventory.share_room(load)
        for copy in moved:
            name = copy.model.name
            if device.copies.get(name) is not copy:
                continue  # Its worker has been removed.
            if left is None or name in left:
                self._settle(copy, left[name] if left else 0, now - load.started, now)
            else:
                self._inventory.remove(copy, now)
        if failure and load.copy is not None:
            load.copy.model.failure = failure
            load.copy.model.failed_on += (device.worker.name,)
        placement.dirty_workers[device.worker] = None

    def note_work(self, worker: Worker, name: str, seconds: float, now: float) -> None:
        """Without this, a model that only the other dispatchers use would look idle."""
        device = self._inventory.of.get(worker)
        if device is not None and (copy := device.copies.get(name)) is not None:
            copy.worth_lasts = -inf
            self._placement.note_use(copy.model, now)
            copy.model.work += seconds

    def set_closed(self, worker: Worker, name: str, closed: bool, now: float) -> None:
        """Another dispatcher lets the copy run dry, in order to unload it."""
        device = self._inventory.of.get(worker)
        copy = device and device.copies.get(name)
        if copy and copy.closed_elsewhere != closed:
            copy.closed_elsewhere = closed
            self._inventory.update(copy, now)

    def _settle(self, copy: Copy, slots: int, took: float, now: float) -> None:
        copy.slots, copy.closed, copy.surplus = slots, False, False
        if slots:
            self._placement.note_loaded(copy.model, took)
        self._inventory.set_state(copy, READY if slots else State.UNSETTLED, now)
