"""A sub-queue's running totals. A wait is explained by their difference between its two ends."""

from __future__ import annotations

from math import inf

from snakeline.core.need import PRIORITIES

Outage = tuple[float, float | None]
"""The seconds without a worker in service so far, and since when there is none, if that is so."""


def outage_until(outage: Outage, now: float) -> float:
    seconds, since = outage
    return seconds if since is None else seconds + now - since


class StartCounter:
    """The starts so far at each priority, and the time from each of them to the next start.

    Each start makes a new counter. The clock stands still while no worker is in service.
    """

    def __init__(self, priority: int, now: float, starts: list[int], seconds: list[float]) -> None:
        self.starts = starts  # By priority, up to and with this one.
        self.ended = inf
        self._priority = priority
        self._began = now
        self._seconds = seconds

    @classmethod
    def first(cls) -> StartCounter:
        return cls(0, 0.0, [0] * len(PRIORITIES), [0.0] * len(PRIORITIES))

    def after_start(self, priority: int, now: float) -> StartCounter:
        self.ended = now
        starts = self.starts[:]
        starts[priority] += 1
        return StartCounter(priority, now, starts, self.seconds_until(now))

    def seconds_until(self, now: float) -> list[float]:
        """By priority, the time that has followed all starts up to and with this one."""
        seconds = self._seconds[:]
        seconds[self._priority] += min(now, self.ended) - self._began
        return seconds
