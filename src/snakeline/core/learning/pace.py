"""When to look at a timeline again: at once while that may change much, and later seldom."""

from math import inf
from typing import Final

from snakeline.core.learning.batches import TOGETHER

LONGEST_LAG: Final = 0.1  # Of a review, as a share of a call's time.
PAUSE_FOR_EACH_CALL: Final = 0.0003  # Many times what a call adds to the cost of a review.
STEADY_PAUSE: Final = 1.0


class Pace:
    def __init__(self) -> None:
        self.due = inf
        self._latest_due = inf
        self._earliest_due = -inf
        self._spacing = 1.0  # The answers from one review to the next.
        self._fresh = 0
        self._top = 0  # The most calls at once in the last review.

    def note_answer(self, level: int, latency: float, now: float) -> None:
        """Give no `latency` if the worker is now idle, as there is then nothing to wait for."""
        self._fresh += 1
        is_news = level > self._top and 4 * self._fresh >= level
        if self._fresh + 0.5 > self._spacing or is_news:
            # The rest of a batch, or of calls that began together, is about to end too.
            self._latest_due = min(self._latest_due, now + LONGEST_LAG * latency)
            self.due = max(min(now + TOGETHER * latency, self._latest_due), self._earliest_due)

    def note_review(self, calls: int, top: int, growth: float, widest: int, now: float) -> None:
        """The next comes after `growth` times as many answers, but no more than `widest`."""
        self.due = self._latest_due = inf
        self._fresh, self._top, self._spacing = 0, top, min(growth * self._spacing, float(widest))
        is_steady = self._spacing > calls
        self._earliest_due = now + (STEADY_PAUSE if is_steady else PAUSE_FOR_EACH_CALL * calls)

    def restart(self, spacing: int, now: float) -> None:
        self._spacing = float(spacing)
        self._earliest_due = min(self._earliest_due, now + STEADY_PAUSE / 32)
