"""Find the level of concurrency past which a worker completes no more.

A request's level is the number that its worker ran once it had started, itself included. That is
independent of its size, so on a worker with room to spare every level has the same latency.
Completions a second follow from Little's law: requests running, over their latency. All sums are of
logs, so that a few long requests do not decide.

Order is evidence too. A request that ends before three that began earlier proves that four can run
at once. The greatest such number is the depth, and up to that level nothing queues in the worker.
"""

from bisect import bisect_left
from itertools import accumulate, islice
from math import exp, inf, log, sqrt

from snakeline.core.capacity.samples import FEW_SAMPLES, Peak, Step, Sums, least_slope, step_between

HALF_LIFE = 4096  # Requests. Order and batches are forgotten this many times sooner:
HASTE = 16
DEEP_QUEUE = 5  # Times the latency of an idle worker.
MOST_SHARED = 4  # Past this, shared cores cannot be told from a worker that still gains a little.
MOST_TRIED = 16  # Levels in one look, which must not hold up requests.
MEMORY = 32  # Requests, for what must be noticed quickly.

# Logs of ratios. These and the rest were tuned with `make bench ARGS="auto changing"`.
NO_GAIN = 0.06
UNSLOWED = 0.4
# In standard errors. The evidence is looked at again and again, so two would often mislead.
SURELY_SLOWER, SURELY_MORE = 4.0, 2.5
# The least slope of a plateau. A worker that shares itself out reaches it gradually.
PLATEAU, SHARED_PLATEAU = 0.85, 0.65


def _just_above(level: int) -> int:
    return level + max(level // 2, 1)


def _is_unslowed(level: int, levels: list[Sums]) -> bool:
    """A worker that slows little by little has no knee, though a short range may suggest one."""
    step = step_between(sum(levels[: level // 2 + 1], Sums()), levels[level])
    return level == 1 or (step is not None and step.slowdown + 2 * step.error < UNSLOWED)


def _ahead(level: int, knee: int) -> float:
    """In a worker's queue only those ahead count, and the first of them is half done."""
    return log(max(level - 0.5, knee))


class Evidence:
    def __init__(self, now: float = -inf) -> None:
        self.since = now
        """Of the requests that began earlier only the long ones are left, so none may count."""
        self.depth = Peak()
        self.fresh = 0  # Samples since `age`.
        self._levels = [Sums()]
        self._drift = 0.0  # How far the latest latencies are from their levels' means.
        self._noise = 0.0
        self._latest = 0  # The level of the latest sample.
        self._route = 0
        self._route_changes = 0.0  # The share of requests whose route differs from the last.
        self._batch = Peak()
        self._batched = 0.0  # The share of requests that end together with the one before.

    @property
    def top(self) -> int:
        return len(self._levels) - 1

    @property
    def wall(self) -> int:
        """The depth, if requests often reach it: then it is a number of threads, and not luck."""
        return self.depth.value if self.depth.value > 1 and self.depth.is_common else 0

    @property
    def floor(self) -> int:
        """A worker that batches needs the next batch to be there when one ends."""
        return 2 * self._batch.value if self._batched > 0.5 else 1

    def add(self, level: int, seconds: float, crowd: float, depth: int, together: int) -> None:
        while len(self._levels) <= level:
            self._levels.append(Sums())
        sums, time = self._levels[level], log(seconds)
        if sums.count > MEMORY:
            self._drift += (time - sums.time / sums.count - self._drift) / MEMORY
            self._noise += (sums.variance - self._noise) / MEMORY
        sums.count += 1
        sums.time += time
        sums.squares += time * time
        sums.crowd += log(crowd)
        sums.ahead += _ahead(level, 1)
        self.depth.add(depth)
        self._batch.add(together)
        self._batched += ((together > 1) - self._batched) / MEMORY
        self._latest = level
        self.fresh += 1

    def note_route(self, route: int) -> None:
        self._route_changes += ((route != self._route) - self._route_changes) / 256
        self._route = route

    def may_be_two_resources(self, level: int) -> bool:
        """Several routes that pass each other may not be waiting for the same thing at all."""
        return level < self.depth.value and self._route_changes > 0.01

    def age(self, now: float) -> None:
        factor, self.fresh = 0.5 ** (self.fresh / HALF_LIFE), 0
        self.doubt_above(0, factor)
        if abs(self._drift) > 0.25 + 0.75 * sqrt(self._noise):  # The workers or the work changed.
            self._drift, self.since = 0.0, now
            for sums in self._levels:
                sums.fade(min(1, 1 / (sums.count or 1)))
        while self.top and self._levels[-1].count < 0.1:
            self._levels.pop()
        self.depth.fade(factor**HASTE)
        self._batch.fade(factor**HASTE)

    def doubt_above(self, level: int, factor: float) -> None:
        for sums in self._levels[level + 1 :]:
            if sums.count > 1e-6:  # Its mean may be all that is known of an idle worker.
                sums.fade(factor)

    def count_at(self, level: int) -> float:
        return self._levels[level].count if level <= self.top else 0.0

    def seconds_at(self, level: int) -> float:
        sums = self._levels[level]
        return exp(sums.time / sums.count)

    def knee(self, below: int) -> int | None:
        """The lowest level past which requests surely get slower, and no more are completed."""
        upto = list(accumulate(self._levels))
        levels = range(self.floor, min(below, self.top))
        likely = islice((level for level in levels if self._may_be_knee(level, upto)), MOST_TRIED)
        return next(filter(self._is_knee, likely), None)

    def is_slowed_at(self, knee: int) -> bool:
        """If so, one fewer is the true knee. A worker that shares itself out shows that slowly."""
        levels, lower = self._levels, knee - 1
        if not self.floor <= lower < min(self.depth.value, self.top):
            return False
        step = step_between(levels[lower], levels[knee])
        return (
            step is not None
            and step.slowdown > SURELY_SLOWER * step.error
            and step.gain + step.error < step.rise / 2
            and _is_unslowed(lower, levels)
            and not self.may_be_two_resources(lower)
            and not self.gains_above(lower)
        )

    def _step_up(self, level: int, highest: int) -> Step | None:
        above = sum(self._levels[level + 1 : highest + 1], Sums())
        return self._step_from(level, above) if above.count else None

    def _step_from(self, level: int, above: Sums) -> Step | None:
        step = step_between(self._levels[level], above)
        if step is None or level < self.depth.value:
            return step
        return step._replace(rise=above.ahead / above.count - log(level))

    def _highest_to_compare(self, level: int) -> int:
        """Up to the depth only a worker that shares itself out can be slowed."""
        return min(self.depth.value, self.top) if level < self.depth.value else self.top

    def _may_be_knee(self, level: int, upto: list[Sums]) -> bool:
        above = upto[self._highest_to_compare(level)] - upto[level]
        step = self._step_from(level, above)
        return (
            step is not None
            and not MOST_SHARED < level < self.depth.value
            and not self.may_be_two_resources(level)
            and above.count >= 2 * FEW_SAMPLES
            and step.slowdown > SURELY_SLOWER * step.error
            and step.gain < 2 * NO_GAIN
        )

    def _is_knee(self, level: int) -> bool:
        levels, highest = self._levels, self._highest_to_compare(level)
        is_shared = level < self.depth.value
        step = self._step_up(level, highest)
        assert step is not None
        if step.gain + max(step.error - 0.05, 0) > min(NO_GAIN * (1 + is_shared), step.rise / 3):
            return False
        near = self._step_up(level, min(_just_above(level), highest))
        if near is not None and near.gain - near.error > NO_GAIN:
            return False
        if self.gains_above(level) or (is_shared and not _is_unslowed(level, levels)):
            return False
        points = [
            (sums.crowd / sums.count if is_shared else _ahead(number, level), sums)
            for number, sums in enumerate(levels[level : highest + 1], level)
            if sums.count > 0
        ]
        return least_slope(points) > (SHARED_PLATEAU if is_shared else PLATEAU)

    def gains_above(self, level: int) -> bool:
        """Whether more slots surely add completions."""
        steps = (self._step_up(level, self.top), self._step_up(level, _just_above(level)))
        return any(step and step.gain - SURELY_MORE * step.error > NO_GAIN for step in steps)

    def confirms(self, level: int) -> bool:
        """Whether they very likely add none."""
        step = self._step_up(level, self.top)
        return step is not None and step.gain + step.error < 2 * NO_GAIN

    def likely_knees(self, limit: int) -> list[int]:
        """If workers seem to queue at the levels that they are kept at, where the knee may be."""
        counts = list(accumulate(sums.count for sums in self._levels))
        low, high = (bisect_left(counts, share * counts[-1]) for share in (0.25, 0.9))
        # A fixed number of callers, or the limit, holds them there.
        is_held = low == high or low >= limit
        usual = min(low, limit) if low >= 0.75 * high or is_held else self._latest
        idle = [self.seconds_at(n) for n in range(1, min(usual // 2, 8) + 1) if self.count_at(n)]
        if not idle or not self.count_at(usual):
            return []
        slowdown = self.seconds_at(usual) / min(idle)
        # Where sizes vary, the few idle times may have been luck, and only the depth is sure.
        variance = max(sums.variance for sums in self._levels[usual - 1 : usual + 2] if sums.count)
        is_clear = slowdown > exp(SURELY_MORE * sqrt(variance))
        is_out_of_turn = is_clear and self.count_at(usual) > 4 * FEW_SAMPLES
        # Continuous batching looks like a short queue, and under free arrivals a dip would hurt it.
        if not (
            (is_held and (slowdown > 1.3 or low >= limit)) or (is_clear and slowdown > DEEP_QUEUE)
        ):
            return []
        # Without a wall, requests may pass each other because the worker takes them out of turn.
        depth = 1 if is_out_of_turn and self.depth.value > 0.7 * usual else self.depth.value
        least = max(depth, self.floor)
        likely = (self.wall, max(round(usual / slowdown), least), usual // 2)
        return [level for level in likely if least <= level <= 0.7 * usual]
