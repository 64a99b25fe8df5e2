"""Check placement's books against a slow recount."""

from collections.abc import Iterator
from math import inf

from snakeline.core.need import CALLS
from snakeline.core.placement.placement import Placement
from snakeline.core.placement.records import LOAD_NEED, READY, Device, Load, Reason, State


def violations(placement: Placement, now: float) -> Iterator[str]:
    """Everything that is wrong. Once it has settled there must be nothing."""
    for device in placement.inventory.of.values():
        yield from _shelf_violations(placement, device, now)
    for name, model in placement.models.items():
        usable = [copy for copy in model.copies.values() if copy.is_open]
        if set(model.serving) != {copy for copy in usable if copy.device.worker.in_service}:
            yield f"the serving copies of {name} are wrong"
        if model.slots != sum(model.serving.values()):
            yield f"the slots of {name} are wrong"
        if (model.wanted is not None) != (model in placement.binder.wanted._kind_of):
            yield f"{name} is wanted, or queued, but not both"
        has_hope = model.serving or model.coming or model.wanted
        if model.waiting and not has_hope and name not in placement.names.unconfirmed:
            yield f"tickets wait for {name}, which nothing will load"


def _shelf_violations(placement: Placement, device: Device, now: float) -> Iterator[str]:
    worker, copies = device.worker, device.copies.values()
    loads = [lease.ticket for lease in worker.leases if isinstance(lease.ticket, Load)]
    shared = [load.shared.get(device, (0, 0)) for load in loads]
    count = len(copies) - sum(count for count, _ in shared)
    memory = sum(copy.size for copy in copies) - sum(memory for _, memory in shared)
    if (device.count, device.memory) != (count, memory):
        yield f"{worker.name} miscounts its room"
    moving = {copy for load in loads for copy in (load.copy, *load.victims) if copy}
    if moving != {copy for copy in copies if copy.state in (State.LOADING, State.UNLOADING)}:
        yield f"the copies on the move on {worker.name} are not those of its loads"
    for copy in copies:
        count = worker.learned.get(copy.model.resource) or worker.learned.get(CALLS)
        if count and copy.model.serving.get(copy) not in (None, min(copy.slots, count.slots)):
            yield f"the slots of {copy.model.name} on {worker.name} are not those that were learned"
        if copy.state is State.UNLOADING and copy.running:
            yield f"{copy.model.name} is being unloaded from {worker.name} while in use"
        if copy.closed and copy.state is READY and not (copy.surplus or device.reserved_for):
            yield f"{copy.model.name} is closed on {worker.name} for no reason"
    if worker.has_room(LOAD_NEED) and device.reserved_for is None:
        for model in placement.binder.wanted.front():
            able = model.name not in device.copies and worker.name not in model.failed_on
            plan = placement.evictor.plan(device, model, now, force=False)
            if plan and model.is_only_for_lines:  # Only a timer finds that requests have paused.
                able = able and all(each.model.live_at == -inf for each in plan.victims)
            if able and plan is not None and model.wanted is not Reason.CROWDED:
                yield f"{model.name} waits to be loaded while {worker.name} could load it"
