"""Record what each device holds, and keep the workers' capacities in step with that."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain, islice
from math import inf

from snakeline.core.control import Control
from snakeline.core.model import KEPT_OPEN
from snakeline.core.need import CALLS, UNLIMITED
from snakeline.core.placement.records import (
    LOAD_NEED,
    LOADING,
    Copy,
    Device,
    Load,
    PlacedModel,
    State,
)
from snakeline.core.placement.rules import Rules
from snakeline.core.state import Worker

# Looking at more workers for each load costs time, and hardly finds a better victim.
WORKERS_COMPARED = 2


class Inventory:
    def __init__(self, changed: dict[PlacedModel, None]) -> None:
        """Each model whose copies change is added to `changed`."""
        self.of: dict[Worker, Device] = {}
        self.dirty: dict[Copy, None] | None = None  # Changed copies, if anyone is to be told.
        self.touched: dict[Control, None] = {}  # The schedulers that must settle after changes.
        self._changed = changed
        # The devices with a free load slot, the longest without a load first.
        self._roomy: OrderedDict[Device, None] = OrderedDict()
        self._full: OrderedDict[Device, None] = OrderedDict()

    @property
    def open_count(self) -> int:
        return len(self._roomy) + len(self._full)

    def shortlist(self) -> list[Device]:
        return [*islice(self._roomy, WORKERS_COMPARED), *islice(self._full, WORKERS_COMPARED)]

    def all_open(self) -> Iterator[Device]:
        return chain(self._roomy, self._full)

    def relist(self, device: Device, rules: Rules, size: int) -> bool:
        """Return whether the device can take a load. It is roomy if that size fits at once."""
        if not device.worker.has_room(LOAD_NEED):
            self.unlist(device)
            return False
        roomy = device.count < rules.models_per_worker and device.memory + size <= device.capacity
        (self._roomy if roomy else self._full)[device] = None
        (self._full if roomy else self._roomy).pop(device, None)
        return True

    def unlist(self, device: Device) -> None:
        self._roomy.pop(device, None)
        self._full.pop(device, None)

    def add(self, model: PlacedModel, device: Device, state: State, now: float) -> Copy:
        """Add a copy that the device's own worker serves."""
        return self.enter(Copy(model, (device,), device.worker, state, now), now)

    def enter(self, copy: Copy, now: float) -> Copy:
        copy.model.copies[copy.worker] = copy
        for device in copy.devices:
            device.copies[copy.key] = copy
            device.count += 1
            device.memory += copy.size
        self.update(copy, now)
        return copy

    def remove(self, copy: Copy, now: float) -> None:
        if copy.state is not State.UNLOADING:
            self.set_state(copy, State.UNLOADING, now)
        del copy.model.copies[copy.worker]
        for device in copy.devices:
            del device.copies[copy.key]
            device.count -= 1
            device.memory -= copy.size
        self._note_change(copy)

    def resize(self, copy: Copy, size: int) -> None:
        for device in copy.devices:
            device.memory += size - copy.size
        copy.size = size

    def set_state(self, copy: Copy, state: State, now: float) -> None:
        copy.state, copy.since = state, now
        if state is State.UNLOADING:
            copy.device.surplus.pop(copy, None)
        self.update(copy, now)

    def update(self, copy: Copy, now: float) -> None:
        """Take in a change of the copy, or of its worker's condition."""
        model, worker = copy.model, copy.worker
        slots = copy.slots if copy.is_open else 0
        copy.worth_lasts = -inf
        was_serving = copy in model.serving
        model.slots -= model.serving.pop(copy, 0)
        model.coming.pop(copy, None)
        if slots and worker.in_service:
            model.serving[copy] = min(slots, _slots_of(worker, model))
            model.slots += model.serving[copy]
            if not was_serving:
                model.ready_at = model.review_from = now
                model.work = 0.0
        elif copy.state is LOADING and copy.device.worker.ready and not worker.draining:
            model.coming[copy] = None
        self._note_change(copy)
        if worker.capacity.get(model.resource, 0) != slots:
            sockets = {model.resource + KEPT_OPEN: UNLIMITED if slots else 0}
            model.control.set_capacity(worker, {model.resource: slots} | sockets, now)
            self.touched[model.control] = None

    def share_room(self, load: Load) -> None:
        """The load's copy takes its victims' room, so until they are gone the larger counts."""
        for device, (count, memory) in load.shared.items():
            device.count += count
            device.memory += memory
        load.shared.clear()
        if (copy := load.copy) is None:
            return
        for device in copy.devices:
            if victims := [each for each in load.victims if device in each.devices]:
                freed = sum(each.size - load.sleepers.get(each, 0) for each in victims)
                load.shared[device] = 1, min(copy.size - load.woken, freed)
                device.count -= 1
                device.memory -= load.shared[device][1]

    def _note_change(self, copy: Copy) -> None:
        self._changed[copy.model] = None
        if self.dirty is not None:
            self.dirty[copy] = None
        if copy.device.moved is not None:
            copy.device.moved.add(copy.model.name)


def _slots_of(worker: Worker, model: PlacedModel) -> int:
    """A learned limit also moves with each trial and idle sequence, so its count is used."""
    count = worker.learned.get(model.resource) or worker.learned.get(CALLS)
    return worker.slots if count is None else count.slots
