"""Add up the time during which work has waited while a slot was free."""

from collections.abc import Sized
from typing import Final

from snakeline.core.control import Control
from snakeline.core.plugin import Plugin
from snakeline.core.reasons import Wait

UNEXPLAINED: Final = "unexplained"
DELIBERATE: Final = (
    Wait.WARM_WORKER,
    Wait.FASTER_WORKER,
    Wait.MODEL,
    Wait.CACHE_FULL,
    Wait.CONVERSATIONS,
    Wait.TENANT_LIMIT,
    Wait.RESERVE,
)


class FreeSlotWaits(Plugin):
    def __init__(self, control: Control, awaited_models: Sized | None) -> None:
        super().__init__(control)
        self._awaited_models = awaited_models
        self._reasons: set[str] = set()  # Those that hold now.
        self._seconds: dict[str, float] = dict.fromkeys((*DELIBERATE, UNEXPLAINED), 0.0)
        self._since = 0.0

    def settle(self, now: float) -> bool:
        queue, awaited = self.control.queue, self._awaited_models
        may_be_barred = queue.bar is not None and queue.length > 0
        is_deliberate = bool(queue.held or queue.parked or queue.aside) or may_be_barred
        if not (is_deliberate or self._reasons or awaited is not None):
            return False
        for reason in self._reasons:
            self._seconds[reason] += max(now - self._since, 0.0)
        self._since = now
        self._reasons.clear()
        if (is_deliberate or awaited) and self.control.index.anywhere.best() is not None:
            for tickets in queue.held_for.values():
                self._reasons.add(queue.held[next(iter(tickets))].wait)
            self._reasons.update(
                [subqueue.wait for subqueue in queue.parked if subqueue.in_service]
            )
            if queue.aside:
                self._reasons.add(Wait.TENANT_LIMIT)
            for subqueue in self.control.index.subqueues.values() if may_be_barred else ():
                if subqueue.tickets.length and subqueue.wait is Wait.RESERVE:
                    self._reasons.add(Wait.RESERVE)
            if awaited:
                self._reasons.add(Wait.MODEL)
        return False

    def audit(self, seconds: float) -> bool:
        """Check the promise on the workers themselves. If it is broken, that time is charged."""
        for subqueue in self.control.index.subqueues.values():
            if subqueue.is_parked or not subqueue.tickets:
                continue
            if self.control.queue.bars(subqueue.order.first()):
                continue
            if any(each.has_room(subqueue.need) for each in subqueue.workers):
                self._seconds[UNEXPLAINED] += seconds
                return False
        return True

    def seconds(self, now: float) -> dict[str, float]:
        self.settle(now)
        return dict(self._seconds)
