"""Simulated workers, which differ in what they do with several requests at once.

Each takes any number of requests, and queues those that it cannot run yet, as real servers do.
"""

import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from math import inf


class Machine(ABC):
    def __init__(self, width: int, speed: float = 1.0) -> None:
        self.width = width  # The most that it runs at once.
        self.speed = speed
        self.next_due = inf
        self._queue: deque[tuple[int, float]] = deque()

    @property
    @abstractmethod
    def capacity(self) -> float:
        """The seconds of work that it does in a second, at best."""

    def accept(self, request: int, work: float, now: float) -> None:
        self._queue.append((request, work / self.speed))
        self._run(now)

    @abstractmethod
    def finish(self, now: float) -> list[int]:
        """The requests that end at `next_due`."""

    @abstractmethod
    def _run(self, now: float) -> None: ...


class Threads(Machine):
    """Each request runs at full speed on a thread of its own."""

    def __init__(self, width: int, speed: float = 1.0) -> None:
        super().__init__(width, speed)
        self._endings: list[tuple[float, int]] = []

    @property
    def capacity(self) -> float:
        return self.width * self.speed

    def finish(self, now: float) -> list[int]:
        _, request = heappop(self._endings)
        self._run(now)
        return [request]

    def _run(self, now: float) -> None:
        while self._queue and len(self._endings) < self.width:
            request, work = self._queue.popleft()
            heappush(self._endings, (now + work, request))
        self.next_due = self._endings[0][0] if self._endings else inf


class Batcher(Machine):
    """Runs what waits as one batch, which takes a little longer than its average request."""

    PER_ITEM = 0.05

    def __init__(self, width: int, speed: float = 1.0) -> None:
        super().__init__(width, speed)
        self._batch: list[int] = []

    @property
    def capacity(self) -> float:
        return self.width * self.speed / self._stretch(self.width)

    def finish(self, now: float) -> list[int]:
        done, self._batch, self.next_due = self._batch, [], inf
        self._run(now)
        return done

    def _run(self, now: float) -> None:
        if self._queue and not self._batch:
            items = [self._queue.popleft() for _ in range(min(self.width, len(self._queue)))]
            self._batch = [request for request, _ in items]
            average = sum(work for _, work in items) / len(items)
            self.next_due = now + average * self._stretch(len(items))

    def _stretch(self, size: int) -> float:
        return 1 + self.PER_ITEM * (size - 1)


class Sharer(Machine):
    """All that it runs go on together, and `stretch` says how much that slows each."""

    def __init__(self, width: int, stretch: Callable[[int], float], speed: float = 1.0) -> None:
        super().__init__(width, speed)
        self._stretch = stretch
        self._progress = 0.0  # Of a request that had run all along.
        self._since = 0.0
        self._endings: list[tuple[float, int]] = []  # By progress.

    @property
    def capacity(self) -> float:
        return self.width * self.speed / self._stretch(self.width)

    def finish(self, now: float) -> list[int]:
        (self._progress, request), self._since = heappop(self._endings), now
        self._run(now)
        return [request]

    def _run(self, now: float) -> None:
        endings = self._endings
        if endings:
            self._progress += (now - self._since) / self._stretch(len(endings))
        self._since = now
        while self._queue and len(endings) < self.width:
            request, work = self._queue.popleft()
            heappush(endings, (self._progress + work, request))
        left = max(endings[0][0] - self._progress, 0) if endings else inf
        self.next_due = now + left * self._stretch(max(len(endings), 1))


class BlockedLoop(Machine):
    """An event loop whose handler blocks it, so it runs one call at a time.

    Middleware takes turns of the loop before the handler and after it. An answer is therefore held
    up by the work of later calls, and answers often leave together.
    """

    TURN = 0.00005

    def __init__(self, before: int, after: int) -> None:
        super().__init__(1)
        self._before, self._last = before, before + after
        self._ready: deque[tuple[int, float, int]] = deque()  # With the turns that each has had.
        self._next: list[tuple[int, float, int]] = []

    @property
    def capacity(self) -> float:
        return 1

    def finish(self, now: float) -> list[int]:
        request, work, turns = self._ready.popleft()
        if turns < self._last:
            self._next.append((request, work, turns + 1))
        self.next_due = inf
        self._run(now)
        return [request] * (turns == self._last)

    def _run(self, now: float) -> None:
        if not self._ready:  # Only now does it look at its sockets.
            self._ready.extend([*self._next, *((*each, 0) for each in self._queue)])
            self._next.clear()
            self._queue.clear()
        if self._ready and self.next_due == inf:
            _, work, turns = self._ready[0]
            self.next_due = now + self.TURN + work * (turns == self._before)


class TwoResources(Machine):
    """Calls take turns, except those that `is_free` picks by their work, which have other room."""

    def __init__(self, is_free: Callable[[float], bool], room: int = 10**6) -> None:
        super().__init__(1)
        self._parts, self._is_free = (Threads(1), Threads(room)), is_free

    @property
    def capacity(self) -> float:
        return 1

    def accept(self, request: int, work: float, now: float) -> None:
        self._parts[self._is_free(work)].accept(request, work, now)
        self._run(now)

    def finish(self, now: float) -> list[int]:
        done = min(self._parts, key=lambda part: part.next_due).finish(now)
        self._run(now)
        return done

    def _run(self, now: float) -> None:
        self.next_due = min(part.next_due for part in self._parts)


class Noisy(Machine):
    """Another machine, as seen over a network and on a host that stalls now and then."""

    def __init__(self, machine: Machine, seed: int, trip: float = 0.001, stall: float = 0.01):
        super().__init__(machine.width)
        self._machine, self._trip, self._stall = machine, trip, stall
        self._chance = random.Random(f"noise {seed}")
        self._stalled = (0.0, 0.0)  # From when to when, next or now.
        self._inward: list[tuple[float, int, float]] = []
        self._outward: list[tuple[float, int]] = []

    @property
    def capacity(self) -> float:
        return self._machine.capacity

    def accept(self, request: int, work: float, now: float) -> None:
        heappush(self._inward, (self._delivery(now), request, work))
        self._run(now)

    def finish(self, now: float) -> list[int]:
        while self._machine.next_due <= now:
            for request in self._machine.finish(now):
                heappush(self._outward, (self._delivery(now), request))
        while self._inward and self._inward[0][0] <= now:
            self._machine.accept(*heappop(self._inward)[1:], now)
        done = [heappop(self._outward)[1]] if self._outward and self._outward[0][0] <= now else []
        self._run(now)
        return done

    def _delivery(self, now: float) -> float:
        """The host is stalled for about a tenth of the time."""
        while self._stall and self._stalled[1] < now:
            begins = self._stalled[1] + self._chance.expovariate(0.1 / self._stall)
            self._stalled = begins, begins + self._chance.expovariate(1 / self._stall)
        sent = self._stalled[1] if self._stalled[0] <= now < self._stalled[1] else now
        return sent + self._trip * self._chance.uniform(0.25, 0.75)

    def _run(self, now: float) -> None:
        firsts = [each[0][0] for each in (self._inward, self._outward) if each]
        self.next_due = min([self._machine.next_due, *firsts])


KINDS: dict[str, Callable[[], Machine]] = {
    "serial": lambda: Threads(1),
    "threads": lambda: Threads(4),
    "batches": lambda: Batcher(16),
    "cpu-sharing": lambda: Sharer(10**6, lambda running: max(running / 2, 1)),  # Two cores.
    "continuous": lambda: Sharer(32, lambda running: 1 + 0.05 * (running - 1)),
}
