"""A pool's last few minutes: how long its queue was, and how busy each worker."""

from collections import deque
from time import monotonic
from typing import NamedTuple

from snakeline.dispatch.driver import Driver
from snakeline.dispatch.live_worker import LiveWorker

SECONDS_KEPT = 300
USUAL_STEP = 1.0
WATCHED_STEP = 0.1


class Use(NamedTuple):
    began: float
    ended: float
    workers: dict[str, tuple[float, int]]
    """The mean of the slots in use, and the requests that ended. Idle workers are left out."""


class History:
    def __init__(self, driver: Driver) -> None:
        self.began = monotonic()
        # Each is the most that waited since the one before.
        self.lengths: deque[tuple[float, int]] = deque(maxlen=round(SECONDS_KEPT / WATCHED_STEP))
        self.uses: deque[Use] = deque(maxlen=round(SECONDS_KEPT / USUAL_STEP))
        self.watched_until = 0.0
        self.promise_broken_at: float | None = None
        self._driver = driver
        self._totals: dict[LiveWorker, tuple[float, int]] = {}
        self._totalled_at: float | None = None

    def sample(self, now: float, jobs: int) -> None:
        """`jobs` is how many wait in the store."""
        queue = self._driver.scheduler.queue
        self.lengths.append((now, queue.peak + jobs))
        queue.peak = queue.requests
        if self._totalled_at is None or now > self._totalled_at + USUAL_STEP - WATCHED_STEP / 2:
            self._total(now)

    def _total(self, now: float) -> None:
        driver, before, began = self._driver, self._totals, self._totalled_at
        self._totals = {each: (each.busy_until(now), each.requests) for each in driver.workers}
        self._totalled_at = now
        if began is None:
            return
        workers = {}
        for worker, (busy, requests) in self._totals.items():
            was_busy, had = before.get(worker, (0.0, 0))
            if busy > was_busy or requests > had:
                workers[worker.name] = round((busy - was_busy) / (now - began), 3), requests - had
        self.uses.append(Use(began, now, workers))
        if not driver.scheduler.free_slot_waits.audit(now - began):
            self.promise_broken_at = now
