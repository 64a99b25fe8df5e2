"""Tell when work comes in steadily and piles up, as a burst or a set number of callers does not."""

from bisect import bisect
from collections import deque
from typing import Final

LEAST: Final = 4  # Arrivals in each half of the span that is looked at.
SHORTEST_SPAN: Final = 0.08  # Seconds. It takes a while to send even a single burst.
CEASED: Final = 4.0  # A gap between arrivals, against the usual one.
PILING_UP: Final = 0.25  # A share of the arrivals.
WAVE: Final = 32
REMEMBERED: Final = 4096


class Rush:
    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=REMEMBERED)
        self._unserved: deque[int] = deque(maxlen=REMEMBERED)

    def note_wait(self, unserved: int, now: float) -> None:
        """A ticket has to wait. `unserved` counts all that wait or run."""
        self._times.append(now)
        self._unserved.append(unserved)

    def slots_needed(self, work: float, now: float) -> float:
        """The slots that would keep up with a rush of such calls, or zero if there is none."""
        times, half = self._times, max(work, SHORTEST_SPAN) / 2
        if len(times) < 2 * LEAST or times[-LEAST] <= now - half:
            return 0.0
        middle = bisect(times, now - half)
        earlier, later = middle - bisect(times, now - 2 * half), len(times) - middle
        has_ceased = (now - times[-1]) * later > CEASED * half
        if earlier < LEAST or has_ceased:
            return 0.0
        growth = self._peak(len(times), later) - self._peak(middle, earlier)
        return (earlier + later) * work / (2 * half) if growth >= PILING_UP * later else 0.0

    def _peak(self, end: int, count: int) -> int:
        """Callers who keep in step leave and come back together, which is no growth."""
        return max([self._unserved[each] for each in range(end - min(count, WAVE), end)])
