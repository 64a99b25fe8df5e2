"""What is usual in a pool. It is always kept, since a roll-out may stop the only old worker."""

from collections import OrderedDict
from math import inf
from typing import Final

from snakeline.core.costs import route_of
from snakeline.core.state import Ticket

ALL_WORK: Final = 0
MOST_WORKS: Final = 1024
MEMORY: Final = 256  # Roughly the number of latest answers that count.
LONGEST_IDLE_GAP: Final = 10.0  # An idle pool whose requests are rarer than this has no traffic.
GAPS_OF_SILENCE: Final = 5.0
LULLS_OF_SILENCE: Final = 2.0
LULL_FADES_IN: Final = 60.0
LONGEST_SILENCE: Final = 120.0


def work_of(ticket: Ticket) -> int:
    """Equal for the requests of one route."""
    return hash(ticket.need.claims) if ticket.kind is None else route_of(ticket.kind)


class Counts:
    def __init__(self, answers: int = 0, failures: int = 0) -> None:
        self.answers = answers  # These include the failures.
        self.failures = failures
        self.longest = 0.0  # The seconds that a success has taken, however long ago.

    def add(self, has_failed: bool) -> None:
        self.answers += 1
        if has_failed:
            self.failures += 1

    @property
    def rate(self) -> float:
        return self.failures / max(self.answers, 1)


class Traffic:
    """Whether requests are still coming, at the pace at which they have come."""

    def __init__(self) -> None:
        self.gap = 0.0
        self._lull = 0.0  # The longest of the recent gaps, such as those between bursts.
        self._last = -inf

    def note_request(self, was_busy: bool, now: float) -> None:
        gap, self._last = now - self._last, now
        self._lull *= max(1 - gap / LULL_FADES_IN, 0.0)
        if gap < LONGEST_IDLE_GAP or (was_busy and gap < LONGEST_SILENCE):
            self.gap += (gap - self.gap) / 5
            self._lull = max(self._lull, gap)

    def has_stopped(self, least: float, now: float) -> bool:
        silence = max(GAPS_OF_SILENCE * self.gap, LULLS_OF_SILENCE * self._lull, least)
        return now - self._last > min(silence, LONGEST_SILENCE)


class History:
    def __init__(self) -> None:
        self.work = Traffic()
        self.slotless = Traffic()
        self._by_work: OrderedDict[int, Counts] = OrderedDict()

    def of(self, work: int) -> Counts:
        counts = self._by_work.get(work)
        return Counts() if counts is None else counts

    def note_time(self, work: int, seconds: float) -> None:
        for counts in (self.of(work), self.of(ALL_WORK)):
            counts.longest = max(counts.longest, seconds)

    def add(self, work: int, has_failed: bool) -> None:
        counts = self._by_work.get(work)
        if counts is None:
            counts = self._by_work[work] = Counts()
            if len(self._by_work) > MOST_WORKS:
                self._by_work.popitem(last=False)
        counts.add(has_failed)
        if counts.answers >= MEMORY:
            counts.answers, counts.failures = counts.answers // 2, counts.failures // 2
            self._by_work.move_to_end(work)
