"""Workers that are never idle show no low level of concurrency, so one is briefly held to one."""

from collections.abc import Iterable
from math import inf

from snakeline.core.policies.knee import Evidence
from snakeline.core.ticket import Lease
from snakeline.core.worker import Worker

LENGTH = 32  # Answers, like the next.
FIRST_REST, LONGEST_REST = 64, 8192


class Dip:
    def __init__(self, changed: dict[Worker, None]) -> None:
        """A worker is added to `changed` when its dip begins, and when it ends."""
        self.worker: Worker | None = None
        self.level = 0
        self._changed = changed
        self._countdown = self._rest = FIRST_REST
        self._lowest_limit = inf

    @property
    def is_due(self) -> bool:
        return self._countdown <= 0

    def note_answer(self, lease: Lease) -> None:
        if self.worker is None:
            self._countdown -= 1
        elif lease.worker is self.worker and lease.level <= self.level:
            self._countdown -= 1
            if self.is_due:
                self.end()

    def note_limit(self, limit: int) -> None:
        self.end()
        if limit < self._lowest_limit:  # The knee may be lower still.
            self._lowest_limit, self._rest = limit, FIRST_REST
        self._countdown = self._rest

    def begin(self, evidence: Evidence, limit: int, workers: Iterable[Worker]) -> None:
        """Unless there is nothing to find out."""
        self._countdown = self._rest
        level = evidence.missing_level()
        if level and level < limit and evidence.count_at(level) < LENGTH:
            self.worker = next((each for each in workers if len(each.leases) > level), None)
            if self.worker is not None:
                self.level, self._countdown = level, LENGTH
                self._changed[self.worker] = None

    def end(self) -> None:
        if self.worker is not None:
            self._changed[self.worker], self.worker = None, None
            self._countdown = self._rest = min(2 * self._rest, LONGEST_REST)
