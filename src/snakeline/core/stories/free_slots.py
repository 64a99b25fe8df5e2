"""The time during which work has waited while a slot was free."""

from typing import Final

from snakeline.core.scheduler import Scheduler
from snakeline.core.ticket import Wait

UNEXPLAINED: Final = "unexplained"
DELIBERATE: Final = (Wait.WARM_WORKER, Wait.FASTER_WORKER, Wait.MODEL)


class FreeSlotWaits:
    def __init__(self, scheduler: Scheduler) -> None:
        self.reasons: tuple[str, ...] = ()  # Those that hold now.
        self._scheduler = scheduler
        self._seconds: dict[str, float] = dict.fromkeys((*DELIBERATE, UNEXPLAINED), 0.0)
        self._since = 0.0

    def note(self, now: float) -> None:
        """Call this after each event, while tickets are held or await a model, or have just."""
        for reason in self.reasons:
            self._seconds[reason] += now - self._since
        scheduler, self._since, self.reasons = self._scheduler, now, ()
        if scheduler.index.anywhere.best() is not None:
            self.reasons = scheduler.learning.preference.reasons
            if scheduler.placement is not None and scheduler.placement.awaited:
                self.reasons += (Wait.MODEL,)

    def audit(self, seconds: float) -> bool:
        """Check the promise on the workers themselves. If it is broken, that time is charged."""
        for line in self._scheduler.index.subqueues.values():
            if line.tickets and any(worker.has_room(line.need) for worker in line.workers):
                self._seconds[UNEXPLAINED] += seconds
                return False
        return True

    def seconds(self, now: float) -> dict[str, float]:
        self.note(now)
        return dict(self._seconds)
