"""Guess when a model will next be wanted.

Recency alone fails on models that come round by the clock: the one that was used longest ago is
then the very next to be wanted. So a model that keeps time is expected when it is due. Any other is
expected after its usual gap, and later the longer it stays away.
"""

from math import inf

# Requests this close together are one visit, so that a burst does not hide the gaps between bursts.
VISIT = 2.0
MEMORY = 6  # In gaps.
# A model keeps time if its gaps differ from their mean by less than this share.
PUNCTUAL = 0.25


class UsePredictor:
    def __init__(self) -> None:
        self.last_use = -inf
        self._gap = 0.0
        self._gaps = 0
        self._error = 1.0
        self._repeat_chance = 0.0  # The chance that another request follows in the same visit.

    def note_use(self, now: float) -> None:
        gap, self.last_use = now - self.last_use, now
        if gap < VISIT:
            self._repeat_chance += (1 - self._repeat_chance) / MEMORY
        elif gap != inf:
            self._repeat_chance -= self._repeat_chance / MEMORY
            if self._gaps:
                error = min(abs(gap - self._gap) / self._gap, 1.0)
                self._error += (error - self._error) / self._gaps
                # A long absence must not be held for ever against a model that has become popular.
                self._gap = min(self._gap, gap * MEMORY * MEMORY)
            self._gaps = min(self._gaps + 1, MEMORY)
            self._gap += (gap - self._gap) / self._gaps

    def next_use(self, now: float, watched: float) -> float:
        """In how many seconds a use is expected. `watched` is how long uses have been noted."""
        age, gap = now - self.last_use, self._gap
        if age == inf:
            return 4 * watched + VISIT
        if not self._gaps:
            away = 2 * watched + VISIT
        elif self._error < PUNCTUAL and age < gap * (1 + PUNCTUAL):
            away = max(gap - age, gap * self._error, VISIT / 2)
        else:
            away = gap + 2 * age / self._gaps
        if age >= VISIT:
            return away
        return away * (1 - self._repeat_chance) ** 4 + 0.01
