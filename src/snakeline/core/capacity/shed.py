"""The most requests that one worker takes at once without answering 429 or 503.

Such answers have many other causes, so a bound is soon tried again, and lasts only by being right.
"""

from math import inf

STRIKES = 3
SHORTEST_HOLD, LONGEST_HOLD = 0.25, 30.0
SHORTEST_TRY = 0.05


class Pressure:
    def __init__(self) -> None:
        self.bound = inf
        self.due = inf
        """When a higher bound should be tried, if requests wait."""
        self._proven = inf  # The bound, without what is only being tried.
        self._refused: list[int] = []  # Levels, since one as high was last accepted.
        self._hold = SHORTEST_HOLD
        self._step = 1
        self._refusal_time = 0.0

    def note_refusal(self, level: int, seconds: float, now: float) -> None:
        self._refusal_time = seconds
        if level == 1:  # Then it is not concurrency that the worker minds.
            self.lift()
        elif level > self._proven:
            if self._step > 1:
                self._hold = min(2 * self._hold, LONGEST_HOLD)
            self._hold_at(min(self.bound, level - 1), now)
        else:
            self._refused.append(level)
            if len(self._refused) >= STRIKES:
                self._proven = min(self._refused) - 1
                self._refused.clear()
                self._hold_at(self._proven, now)

    def note_acceptance(self, level: int) -> None:
        self._refused = [each for each in self._refused if each > level]
        if level > self._proven:
            self._proven, self._hold = level, SHORTEST_HOLD
            self.bound = max(self.bound, level)

    def try_more(self, now: float) -> None:
        """A refusal comes quickly, so there is no need to await an answer."""
        self.bound += self._step
        self._step *= 2
        self.due = now + min(max(SHORTEST_TRY, 4 * self._refusal_time), LONGEST_HOLD)

    def lift(self) -> None:
        self.bound = self.due = self._proven = inf
        self._refused.clear()
        self._hold, self._step = SHORTEST_HOLD, 1

    def _hold_at(self, bound: float, now: float) -> None:
        self.bound, self._step, self.due = bound, 1, now + self._hold
