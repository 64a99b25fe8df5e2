"""Suppose that a worker is of some kind, and work out how long each of its calls then took.

A call's latency is its work, plus any wait inside the worker, plus any slowing by the calls beside
it. The right supposition takes those out, and leaves the works that are most alike.
"""

from collections import deque
from math import inf, log
from typing import Final

from mypy_extensions import mypyc_attr

from snakeline.core.learning.timeline import SHORTEST, Call, Timeline

# A latency is taken to be known only to this share of itself, and to this many seconds.
BLUR: Final = 0.02
LEAST_BLUR: Final = 0.0005
OUT_OF_TURN: Final = 0.02  # Calls sent this close together may reach a worker in any order.
# Penalties, in the unit of a log-likelihood.
IMPOSSIBLE: Final = 9.0  # It is not infinite, as a stray call may need no slot.
PASSING: Final = 1.6  # A worker that mostly keeps to the order has taken a call out of turn.
NO_ORDER: Final = 3.0  # A worker keeps to no order at all.


@mypyc_attr(acyclic=True)
class Work:
    """What a supposition makes of one call."""

    def __init__(self, call: Call, seconds: float, blur: float) -> None:
        self.call = call
        self.seconds = seconds  # So far, if the call still runs.
        self.is_instant = seconds < blur
        seen = max(seconds, blur)
        self.log = log(seen)
        self.noise = (blur / seen) * (blur / seen)  # The variance of that.
        # How far the log is from the mean and the median of its kind. `score` sets these.
        self.gap = self.off = 0.0


class Works:
    def __init__(self, penalty: float) -> None:
        self.penalty = penalty
        self.ended: list[Work] = []
        self.unended: list[Work] = []
        self._total = 0.0

    @property
    def mean(self) -> float:
        return max(self._total / max(len(self.ended), 1), SHORTEST)

    def add(self, call: Call, seconds: float, blur: float) -> None:
        if call.is_answer:
            self.ended.append(Work(call, seconds, blur))
            self._total += seconds
        else:
            self.unended.append(Work(call, seconds, blur))


class Turns:
    """When each call began, if the worker runs so many at once and the others wait."""

    def __init__(self, slots: int, begins: list[int], penalty: float) -> None:
        self.slots = slots
        self.begins = begins  # For each call, the number of an event, or -1 if it has not begun.
        self.penalty = penalty


class Replay:
    """An event is a call's start or its end. Calls and events go by their numbers."""

    def __init__(self, timeline: Timeline, now: float) -> None:
        self.calls = calls = [*timeline.ended, *timeline.running.values()]
        self.since = timeline.since
        self.routes, self.rare_routes = timeline.common_routes()
        # An end comes before a start at the same moment, since it is what made room for that.
        events = [(call.sent, call.number, n) for n, call in enumerate(calls)]
        events += [(call.ended, 0, n) for n, call in enumerate(timeline.ended)]
        events.sort()
        self._times = [event[0] for event in events] + [now]
        self._order = [event[2] for event in events]
        self._starts = [0] * len(calls)
        self._ends = [len(events)] * len(calls)
        self._levels = [0]  # How many calls the worker had just before each event.
        for event, (_, is_start, number) in enumerate(events):
            (self._starts if is_start else self._ends)[number] = event
            self._levels.append(self._levels[-1] + (1 if is_start else -1))
        self.top = max(self._levels)
        self._compared = [n for n, call in enumerate(calls) if self.is_compared(call)]
        answers = [calls[number] for number in self._compared if calls[number].is_answer]
        latencies = [max(call.ended - call.sent - call.paused, SHORTEST) for call in answers]
        self.answers = len(answers)
        self.quickest = min(latencies, default=0.0)
        so_far = [now - call.sent for call in timeline.running.values()]
        self.mean = sum(latencies + so_far, 0.0) / max(len(latencies) + len(so_far), 1)

    def is_compared(self, call: Call) -> bool:
        """Not if what went before it is forgotten, nor while it may be waiting in another pool."""
        is_running = call.ended == inf and not call.has_begun
        return call.sent >= self.since and (call.is_answer or is_running)

    def mean_on(self, routes: frozenset[int]) -> float:
        """The mean latency of the calls on those routes, so far."""
        calls, now = [call for call in self.calls if call.route in routes], self._times[-1]
        return sum([min(call.ended, now) - call.sent for call in calls], 0.0) / len(calls)

    def answers_above(self, level: int) -> int:
        return sum([call.is_answer and call.level > level for call in self.calls])

    def turns(self, slots: int, free: frozenset[int] = frozenset()) -> Turns:
        """Calls are taken in order, unless one ends too soon and may have passed another.

        The calls of the `free` routes need no turn.
        """
        begins = [-1] * len(self.calls)
        running: dict[int, None] = {}
        waiting: deque[int] = deque()
        impossible, in_order, in_any_order = 0.0, 0.0, NO_ORDER
        for event, number in enumerate(self._order):
            start = self._starts[number]
            if free and self.calls[number].route in free:
                begins[number] = start
            elif start == event:
                waiting.append(number)
            elif number in running:
                del running[number]
                is_too_soon = self._times[event] - self._times[begins[number]] < self.quickest / 4
                passed = self._passed_by(number, running, begins) if is_too_soon else -1
                if passed >= 0 and begins[passed] < begins[number]:
                    begins[number], begins[passed] = max(begins[passed], start), begins[number]
                    in_order += PASSING
            else:
                waiting.remove(number)
                begins[number] = start
                if not self.is_compared(self.calls[number]):
                    continue
                if (passed := self._passed_by(number, running, begins)) < 0:
                    impossible += IMPOSSIBLE
                    continue
                if begins[passed] < start:  # It was not yet there to be chosen.
                    in_any_order += PASSING
                begins[number] = max(begins[passed], start)
                del running[passed]
                waiting.appendleft(passed)
                in_order += PASSING + log(len(waiting))
            if waiting and len(running) < slots:
                in_any_order += log(len(waiting))
                begins[waiting[0]] = event
                running[waiting.popleft()] = None
        for number in waiting:
            begins[number] = -1
        return Turns(slots, begins, impossible + min(in_order, in_any_order))

    def works(self, turns: Turns, drag: float = 0.0, cores: int = 1) -> Works:
        """Each call that runs beyond the number of `cores` slows all of them by `drag`."""
        times, levels = self._times, self._levels
        clock, stretches = times, [1.0] * len(times)
        if drag:
            stretches = [1 + drag * max(min(level, turns.slots) - cores, 0) for level in levels]
            clock = [0.0]
            for event in range(1, len(times)):
                clock.append(clock[-1] + (times[event] - times[event - 1]) / stretches[event])
        works = Works(turns.penalty)
        for number in self._compared:
            if (begin := turns.begins[number]) >= 0:
                call, end = self.calls[number], self._ends[number]
                seconds = clock[end] - clock[begin] - call.paused / stretches[end]
                works.add(call, seconds, blur_of(times[end] - call.sent) / stretches[end])
        return works

    def _passed_by(self, number: int, running: dict[int, None], begins: list[int]) -> int:
        """A call in whose place this one may have been taken, or -1 if it came too late for any."""
        earliest = self.calls[number].sent - margin_of(self.calls[number])
        for other in running:
            if begins[other] > self._starts[number] or self.calls[other].sent >= earliest:
                return other
        return -1


def blur_of(latency: float) -> float:
    return max(BLUR * latency, LEAST_BLUR)


def margin_of(call: Call) -> float:
    """The call may have reached its worker before any that were sent this much earlier."""
    return max(min(OUT_OF_TURN, (call.ended - call.sent) / 2), 2 * LEAST_BLUR)
