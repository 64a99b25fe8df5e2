"""Under placement, learn nothing about the models whose configurations state their slots."""

from typing import cast

from snakeline.core.build import FullScheduler
from snakeline.core.need import UNLIMITED
from snakeline.core.placement.inventory import Inventory
from snakeline.core.plugin import Plugin
from snakeline.core.state import Worker
from snakeline.dispatch.catalog import Catalog
from snakeline.dispatch.live_worker import LiveWorker


class PlacedSlots(Plugin):
    """One count for the whole worker would make each such model wait for the others' calls.

    So only those of its models that state none are learned, each by itself.
    """

    def __init__(self, scheduler: FullScheduler, inventory: Inventory, catalog: Catalog) -> None:
        super().__init__(scheduler)
        self._learned = scheduler.learned
        self._inventory = inventory
        self._catalog = catalog

    def on_change(self, worker: Worker, now: float) -> None:
        live, device = cast(LiveWorker, worker), self._inventory.of.get(worker)
        if not self._catalog.models or device is None or live.stated_slots.number:
            return
        slots = {copy.model.resource: copy.slots for copy in device.copies.values() if copy.slots}
        unstated = [resource for resource, amount in slots.items() if amount == UNLIMITED]
        if len(unstated) < len(slots) and worker.learned.keys() != set(unstated):
            self._learned.set_unstated(worker, dict.fromkeys(unstated), live.kin)
