"""What the calls' times show, without knowing who answered.

A burst's shape is its latencies in the order of sending. Behind one queue the shape is always the
same. Where connections stick it depends on which connection went when, so it changes with the
order and comes back when the order does. Where workers are picked by chance it just changes.
"""

from collections.abc import Iterator
from itertools import combinations
from statistics import fmean, median, quantiles

from snakeline.lab.probe.records import Round

_ALIKE, _UNLIKE = 0.13, 0.3
"""Shares of a shape's calls that differ. Between the two, nothing is concluded."""
_SURE, _SUSPICIOUS = 0.02, 0.12
"""How likely it is that chance made the repeats so alike. Between the two, likewise."""
_LEAST_CONTRAST = 0.24
"""The share of calls that another order must change. A few slow ones can repeat by luck."""
SEVERAL = 1.5
"""The least parallelism that one worker with one slot does not explain."""


def parallelism(load: Round, solo: float) -> float:
    """Completions a second times the solo latency, while every client was still calling.

    A call counts as worked on for the last `solo` seconds of its life, so one that straddles
    either end of that time counts in part.
    """
    clients = load.step.clients
    own = [[call for call in load.calls if call.client == client] for client in clients]
    start = max(calls[0].sent for calls in own)
    end = min(calls[-1].ended for calls in own)
    if end - start < solo / 2:
        start = min(calls[0].sent for calls in own)
        end = start + load.length
    worked = sum(
        max(0, min(call.ended, end) - max(call.ended - solo, start)) for call in load.calls
    )
    return min(worked / (end - start), len(clients))


def variation(latencies: list[float]) -> float:
    """How far four in five lie from their median, as a share of it."""
    middle = median(latencies)
    return quantiles((abs(each - middle) for each in latencies), n=5)[-1] / middle


def width(bursts: list[Round], solo: float) -> float:
    """How many calls ran at once in the usual burst."""
    return median(len(each.calls) * solo / each.length for each in bursts)


def some_waited(bursts: list[Round], solo: float) -> bool:
    return median(max(_shape(each)) for each in bursts) > 1.4 * solo


class Shapes:
    """Compares bursts, by the bursts on kept connections that had each order twice."""

    def __init__(self, kept: list[Round], solo: float) -> None:
        repeats = [(a, b) for a, b in combinations(kept, 2) if a.step.clients == b.step.clients]
        self._kept = [each for pair in repeats for each in pair]
        # Over a slow network, the wait for one call is well under the solo latency.
        waits = sorted(x - solo for each in kept for x in _shape(each) if x > 1.2 * solo)
        self._tolerance = min(max(waits[len(waits) // 4] if waits else solo, solo / 3), solo) / 2
        # One stall of a machine may spoil one repeat.
        self._noise = fmean(sorted(self._difference(*pair) for pair in repeats)[:-1])

    def stick(self) -> bool | None:
        """Whether repeats are more alike than the same bursts paired in other ways."""
        numbers = tuple(range(len(self._kept)))
        between = {
            (a, b): self._difference(self._kept[a], self._kept[b])
            for a, b in combinations(numbers, 2)
        }
        totals = list(_totals(numbers, between))
        chance = fmean(each <= totals[0] + 1e-9 for each in totals)
        contrast = fmean(between.values())
        if chance <= _SUSPICIOUS and self._noise <= contrast / 4:
            return True if chance <= _SURE and contrast >= _LEAST_CONTRAST else None
        return False if self.are_alike(self._kept) else None

    def are_alike(self, bursts: list[Round]) -> bool | None:
        difference = median(self._difference(*pair) for pair in combinations(bursts, 2))
        if difference <= _ALIKE:
            return True
        return False if difference >= _UNLIKE + 2 * self._noise else None

    def _difference(self, one: Round, other: Round) -> float:
        # The noise of all the calls ahead adds up in a long wait.
        pairs = zip(_shape(one), _shape(other), strict=True)
        return fmean(abs(a - b) > max(self._tolerance, 0.1 * max(a, b)) for a, b in pairs)


def _shape(burst: Round) -> list[float]:
    return [call.latency for call in sorted(burst.calls, key=lambda call: call.sent)]


def _totals(numbers: tuple[int, ...], between: dict[tuple[int, int], float]) -> Iterator[float]:
    """The summed differences for every way of pairing the numbers; neighbours first."""
    if not numbers:
        yield 0.0
    for partner in numbers[1:]:
        rest = tuple(each for each in numbers[1:] if each != partner)
        yield from (between[numbers[0], partner] + total for total in _totals(rest, between))
