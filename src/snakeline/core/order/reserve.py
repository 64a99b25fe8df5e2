"""Keep some of a pool's slots for priority high, since nothing that runs is interrupted.

All other work together may hold the rest, wherever those slots are. Each resource is counted
apart, so a model that only some workers have keeps its own reserve.

A batch can wait, so its lines also leave that many slots free beyond what urgent work now uses.
"""

from typing import Final

from snakeline.core.allowance import Allowance
from snakeline.core.control import Control
from snakeline.core.need import CALLS, GUESSED_SLOTS, HIGH, JOBS, LAST_TRIES, UNLIMITED, Need
from snakeline.core.plugin import Plugin
from snakeline.core.queue.shares import SPARE
from snakeline.core.reasons import Result
from snakeline.core.state import ONE_SLOT, Lease, Worker

_NO_SLOTS: Final = (JOBS, LAST_TRIES)


class Reserve(Plugin):
    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self.slots = 0
        self._rest: dict[str, Allowance] = {}  # By resource, while any of it is in use.

    def set_slots(self, slots: int) -> None:
        if slots != self.slots:
            self.slots = slots
            self.control.queue.bar = self.bars if slots else None
            for worker in self.control.index.workers.values():
                self.control.refill(worker)

    def bars(self, priority: int, need: Need) -> bool:
        """Whether such a ticket must leave the free slots alone."""
        if priority == HIGH or not self.slots or ONE_SLOT not in need.claims:
            return False
        for resource, _ in need.claims:
            if resource in _NO_SLOTS:
                continue
            allowance, kept, free = self._count(resource)
            if self.control.ledger.room_in(allowance) <= 0:
                return True
            if priority == SPARE and 0 < free <= kept:
                return True
        return False

    def kept(self) -> int:
        """How many slots other work cannot have now."""
        return self._count(CALLS)[1]

    def on_start(self, lease: Lease, now: float) -> None:
        if not self.slots or lease.ticket.share.priority == HIGH:
            return
        claims = lease.ticket.need.claims
        if ONE_SLOT in claims and lease.batch is None and not lease.takes_no_turn:
            for resource, _ in claims:
                if resource not in _NO_SLOTS:
                    self._rest[resource] = allowance = self._count(resource)[0]
                    self.control.ledger.enter(lease, allowance)

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        if not self._rest or (lease.batch is not None and lease.batch.live > 1):
            return
        holder = lease.holder
        for resource, _ in lease.ticket.need.claims:
            allowance = self._rest.get(resource)
            if allowance is not None and holder in allowance.leases:
                self.control.ledger.strike(holder, allowance)
                if not allowance.leases:
                    del self._rest[resource]
        for ticket, hold in self.control.queue.held.items():
            if hold.worker.can_serve(ticket.need) and hold.worker.has_room(ticket.need):
                self.control.refill(hold.worker)  # It came free while the ticket was barred.

    def settle(self, now: float) -> bool:
        """A slot that comes free on one worker may let a ticket start on another."""
        if not (self.slots and self.control.queue.length):
            return False
        for need, subqueue in self.control.index.subqueues.items():
            worker = subqueue.best() if subqueue.tickets.length else None
            if worker is not None and not self.bars(subqueue.order.first().share.priority, need):
                self.control.refill(worker)
                return True
        return False

    def _count(self, resource: str) -> tuple[Allowance, int, int]:
        """The other work's allowance, the slots that are kept from it, and those that are free.

        Other work always has one slot, or it would wait for ever in a pool that has shrunk.
        A count that is still being learned grows only while it is full, so none of it is kept.
        """
        allowance = self._rest.get(resource)
        if allowance is None:
            allowance = Allowance(resource, spans_pools=False)
        total = sure = free = beyond = 0
        for worker in self.control.index.workers.values():
            slots, used = 0, worker.used.get(resource, 0)
            if worker.in_service and resource in worker.capacity:
                slots, is_sure = _slots_of(worker, resource)
                total, sure = total + slots, sure + slots * is_sure
                free_calls = _slots_of(worker, CALLS)[0] - worker.used.get(CALLS, 0)
                free += max(min(slots - used, free_calls), 0)
            # Work runs on after a drain, a lower limit or an unload, in slots that no longer count.
            if used > slots:
                beyond += max(self._held_on(worker, allowance) - slots, 0)
        kept = max(min(self.slots, sure, total - 1), 0)
        allowance.most = total - kept + beyond if kept else UNLIMITED
        return allowance, kept, free

    def _held_on(self, worker: Worker, allowance: Allowance) -> int:
        holders = {lease.holder for lease in worker.leases}
        here = sum(holder in allowance.leases for holder in holders)
        return here + self.control.ledger.held_elsewhere(allowance, worker)


def _slots_of(worker: Worker, resource: str) -> tuple[int, bool]:
    """How many calls that claim the resource it runs at once, and whether that is known."""
    least, is_sure = UNLIMITED, True
    for each in (resource, CALLS):
        slots, count = worker.allowed.get(each, UNLIMITED), worker.learned.get(each)
        if count is not None and count.is_ceiling:
            slots = min(slots, count.slots)
        if slots < least:
            least, is_sure = slots, count is None or count.is_ceiling or slots >= GUESSED_SLOTS
    return least, is_sure
