"""Suppose that a worker is of some kind, and work out how long each of its calls then took.

A call's latency is its work, plus any wait inside the worker, plus any slowing by the calls beside
it. The right supposition takes those out, and leaves the works that are most alike.
"""

from collections import deque
from math import inf, log
from typing import Final

from snakeline.core.learning.timeline import Call, Timeline

# A latency is taken to be known only to this share of itself, and to this many seconds.
BLUR: Final = 0.02
LEAST_BLUR: Final = 0.0005
OUT_OF_TURN: Final = 0.02  # Calls sent this close together may reach a worker in any order.
# Penalties, in the unit of a log-likelihood.
IMPOSSIBLE: Final = 9.0  # It is not infinite, as a stray call may need no slot.
PASSING: Final = 1.6  # A worker that mostly keeps to the order has taken a call out of turn.
NO_ORDER: Final = 3.0  # A worker keeps to no order at all.
JOINING: Final = 0.5  # A call has ended with a batch, and says nothing else.
UNFILLED: Final = 4.0  # A batch was small, though more calls waited.
TOGETHER: Final = 0.03  # The answers of a batch are this close, as a share of its time.
LONGEST_BATCH: Final = 4.0  # Against the quicker latencies.
SHORTEST_BATCH: Final = 0.005  # Quicker answers come together by merely being read together.


class Works:
    """What a supposition makes of the calls. Its lists have one item for each."""

    def __init__(self, penalty: float) -> None:
        self.penalty = penalty
        self.calls: list[Call] = []
        self.seconds: list[float] = []  # So far, if the call still runs.
        self.blurs: list[float] = []

    def add(self, call: Call, seconds: float, blur: float) -> None:
        self.calls.append(call)
        self.seconds.append(seconds)
        self.blurs.append(blur)


class Turns:
    """When each call began, if the worker runs so many at once and the others wait."""

    def __init__(self, slots: int, begins: list[int], penalty: float) -> None:
        self.slots = slots
        self.begins = begins  # For each call, the number of an event, or -1 if it has not begun.
        self.penalty = penalty


class Batches:
    """The answers that came together, if the worker runs one batch at a time."""

    def __init__(self) -> None:
        self.firsts: list[Call] = []
        self.seconds: list[float] = []
        self.sizes: list[int] = []
        self.penalty = 0.0
        self.largest = 1
        self.joined_late = 0  # How many took calls that came after the batch before had ended.
        self.was_full = False  # Whether the largest left calls for the next.


class Replay:
    def __init__(self, timeline: Timeline, now: float) -> None:
        self.calls = calls = [*timeline.ended, *timeline.running.values()]
        self._since = timeline.since
        # An end comes before a start at the same moment, since it is what made room for that.
        events = [(call.sent, call.number, n) for n, call in enumerate(calls)]
        events += [(call.ended, 0, n) for n, call in enumerate(timeline.ended)]
        events.sort()
        self._times = [event[0] for event in events] + [max(now, events[-1][0])]
        self._order = [event[2] for event in events]
        self._starts = [0] * len(calls)
        self._ends = [len(events)] * len(calls)
        self._levels = [0]  # How many calls the worker had just before each event.
        for event, (_, is_start, number) in enumerate(events):
            (self._starts if is_start else self._ends)[number] = event
            self._levels.append(self._levels[-1] + (1 if is_start else -1))
        self.top = max(self._levels)
        # The calls whose works are compared. What went before the others is no longer known.
        self._compared = [n for n, call in enumerate(calls) if self._is_compared(call)]
        answers = [calls[number] for number in self._compared if calls[number].is_answer]
        self.answers = len(answers)
        latencies = sorted([call.ended - call.sent - call.paused for call in answers]) or [0.0]
        self.quickest, self.usual = latencies[0], latencies[len(latencies) // 2]

    def answers_above(self, level: int) -> int:
        return sum([call.is_answer and call.level > level for call in self.calls])

    def turns(self, slots: int) -> Turns:
        calls, begins = self.calls, [-1] * len(self.calls)
        running: dict[int, None] = {}
        waiting: deque[int] = deque()
        impossible, in_order, in_any_order = 0.0, 0.0, NO_ORDER
        for event, number in enumerate(self._order):
            if self._starts[number] == event:
                waiting.append(number)
            elif number in running:
                del running[number]
                if self._times[event] - self._times[begins[number]] < self.quickest / 4:
                    # So short a work is less likely than that it had another's earlier turn.
                    passed = self._passed_by(number, running, begins)
                    if passed >= 0 and begins[passed] < begins[number]:
                        begins[number], begins[passed] = (
                            max(begins[passed], self._starts[number]),
                            begins[number],
                        )
                        in_order += PASSING
            else:
                waiting.remove(number)
                begins[number] = self._starts[number]
                if not self._is_compared(calls[number]):
                    continue
                passed = self._passed_by(number, running, begins)
                if passed < 0:
                    impossible += IMPOSSIBLE
                    continue
                if begins[passed] < begins[number]:  # It was not yet there to be chosen.
                    in_any_order += PASSING
                begins[number] = max(begins[passed], begins[number])
                del running[passed]
                waiting.appendleft(passed)
                in_order += PASSING + log(len(waiting))
            if waiting and len(running) < slots:
                if len(waiting) > 1:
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
                works.add(call, seconds, _blur(times[end] - call.sent) / stretches[end])
        return works

    def batches(self) -> Batches:
        found = Batches()
        full: list[int] = []  # The sizes of those that left behind calls that were there in time.
        calls = [call for call in self.calls if call.is_answer]
        # For each answer, when the oldest was sent of the calls that outlast it.
        oldest = min([call.sent for call in self.calls if call.ended == inf], default=inf)
        outlasting = [0.0] * len(calls)
        for number in range(len(calls) - 1, -1, -1):
            outlasting[number], oldest = oldest, min(oldest, calls[number].sent)
        # Short calls that waited behind a long one end soon after it, but are not of its batch.
        latencies = sorted([call.ended - call.sent for call in calls])
        longest = LONGEST_BATCH * latencies[len(calls) // 4]
        number, free_from, answered = 0, self._since, -inf
        while number < len(calls):
            first, size = calls[number], 1
            began = max(free_from, first.sent)
            seconds = first.ended - began
            while number + size < len(calls) and seconds > SHORTEST_BATCH:
                call = calls[number + size]
                gap = call.ended - calls[number + size - 1].ended
                if gap > TOGETHER * min(seconds, longest) or call.sent > began + seconds / 2:
                    break
                size += 1
            members = calls[number : number + size]
            number += size
            free_from, left_behind = members[-1].ended, outlasting[number - 1]
            last_sent = max([call.sent for call in members])
            found.joined_late += size > 1 and last_sent >= answered
            answered = first.ended
            compared = [call for call in members if self._is_compared(call)]
            if not compared:
                continue
            found.firsts.append(compared[0])
            found.seconds.append(seconds)
            found.sizes.append(size)
            found.penalty += JOINING * (len(compared) - 1)
            if last_sent - _margin(first) > left_behind:
                found.penalty += IMPOSSIBLE
            if left_behind < began - _margin(first):
                full.append(size)
        found.largest = max(found.sizes, default=1)
        found.was_full = found.largest in full
        found.penalty += UNFILLED * sum([2 * size <= found.largest for size in full])
        return found

    def _is_compared(self, call: Call) -> bool:
        # A call that has called another pool may be waiting there, which only its end will show.
        is_running = call.ended == inf and not call.has_begun
        return call.sent >= self._since and (call.is_answer or is_running)

    def _passed_by(self, number: int, running: dict[int, None], begins: list[int]) -> int:
        """A call in whose place this one may have been taken, or -1 if it came too late for any."""
        earliest = self.calls[number].sent - _margin(self.calls[number])
        for other in running:
            if begins[other] > self._starts[number] or self.calls[other].sent >= earliest:
                return other
        return -1


def batch_works(batches: Batches, growth: float) -> Works:
    """A batch's time goes with its size to the power of `growth`."""
    works = Works(batches.penalty)
    for number, call in enumerate(batches.firsts):
        stretch = float(batches.sizes[number]) ** growth
        works.add(call, batches.seconds[number] / stretch, _blur(call.ended - call.sent) / stretch)
    return works


def _blur(latency: float) -> float:
    return max(BLUR * latency, LEAST_BLUR)


def _margin(call: Call) -> float:
    return max(min(OUT_OF_TURN, (call.ended - call.sent) / 2), 2 * LEAST_BLUR)
