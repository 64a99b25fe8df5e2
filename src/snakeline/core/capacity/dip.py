"""Workers that are never idle show no low level of concurrency, so they are briefly held to one."""

from math import inf

from snakeline.core.capacity.knee import Evidence

LENGTH = 24  # Answers, like the next.
FIRST_REST, LONGEST_REST = 32, 8192


class Dip:
    def __init__(self) -> None:
        self.level = 0  # Zero between dips.
        self._countdown = self._rest = FIRST_REST
        self._lowest_limit = inf

    @property
    def is_due(self) -> bool:
        """Whether it is time for a dip to begin, or for this one to end."""
        return self._countdown <= 0

    def note_answer(self, level: int) -> None:
        self._countdown -= not self.level or level <= self.level

    def note_limit(self, limit: int) -> None:
        self.end()
        if limit < self._lowest_limit:  # The knee may be lower still.
            self._lowest_limit, self._rest = limit, FIRST_REST
        self._countdown = self._rest

    def begin(self, evidence: Evidence, limit: int) -> None:
        """No dip begins if every likely knee has been seen."""
        unseen = (n for n in evidence.likely_knees(limit) if evidence.count_at(n) < LENGTH / 2)
        self.level = next((level for level in unseen if level < limit), 0)
        self._countdown = LENGTH if self.level else min(self._rest, 8 * FIRST_REST)

    def end(self) -> None:
        if self.level:
            self.level = 0
            self._countdown = self._rest = min(2 * self._rest, LONGEST_REST)
