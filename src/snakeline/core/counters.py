"""A sub-queue's time, divided among the priorities of the tickets that it has started."""

from __future__ import annotations

from math import inf

from snakeline.core.ticket import PRIORITIES


class StartCounter:
    """From one start to the next, by a clock that stands still while no worker is in service."""

    def __init__(self, priority: int, now: float, starts: list[int], seconds: list[float]) -> None:
        self.starts = starts  # By priority, up to and with this one.
        self.ended = inf
        self._priority = priority
        self._began = now
        self._seconds = seconds

    @classmethod
    def first(cls) -> StartCounter:
        return cls(0, 0.0, [0] * len(PRIORITIES), [0.0] * len(PRIORITIES))

    def pass_to(self, priority: int, now: float) -> StartCounter:
        self.ended = now
        starts = self.starts[:]
        starts[priority] += 1
        return StartCounter(priority, now, starts, self.seconds_until(now))

    def seconds_until(self, now: float) -> list[float]:
        """Of all turns up to and with this one, by priority."""
        seconds = self._seconds[:]
        seconds[self._priority] += min(now, self.ended) - self._began
        return seconds
