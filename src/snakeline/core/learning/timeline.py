"""One worker's latest calls: when each was sent, and when it ended."""

from collections import Counter, deque
from math import inf
from typing import Final

from mypy_extensions import mypyc_attr

from snakeline.core.costs import route_of

SHORTEST: Final = 1e-6
MOST_ROUTES: Final = 4


@mypyc_attr(acyclic=True, free_list_len=1)
class Call:
    def __init__(self, sent: float, kind: int | None, level: int, number: int) -> None:
        self.number = number  # Its place in the order of sending.
        self.sent = sent
        self.ended = inf
        self.kind = kind  # Calls of one kind should take about as long.
        self.route = None if kind is None else route_of(kind)
        self.level = level  # How many the worker had, once it had this one.
        self.is_answer = False  # Only a whole answer shows how long its work takes.
        self.paused = 0.0  # Seconds that it waited in another pool's queue.
        self.paused_until = sent
        self.has_begun = False  # Whether it has given a sign that it really runs.


class Timeline:
    def __init__(self) -> None:
        self.running: dict[object, Call] = {}
        self.ended: deque[Call] = deque()
        self.since = -inf  # Every call that has run since then is here.
        self._calls = 0

    def begin(self, key: object, kind: int | None, now: float) -> None:
        self._calls += 1
        self.running[key] = Call(now, kind, len(self.running) + 1, self._calls)

    def pause(self, key: object, since: float, now: float) -> None:
        """A call may await several others at once, so no moment is counted twice."""
        if (call := self.running.get(key)) is not None:
            call.paused += now - max(since, call.paused_until)
            call.paused_until = now

    def end(self, key: object, is_answer: bool, now: float) -> Call | None:
        if (call := self.running.pop(key, None)) is not None:
            call.ended, call.is_answer = max(now, call.sent + SHORTEST), is_answer
            self.ended.append(call)
        return call

    def common_routes(self) -> tuple[list[int], frozenset[int]]:
        """The few with the most calls, and the others."""
        calls = [*self.ended, *self.running.values()]
        counts = Counter([call.route for call in calls if call.route is not None])
        common = [route for route, n in counts.most_common(MOST_ROUTES) if n > 1]
        return common, frozenset(counts).difference(common)

    def restart(self, now: float) -> None:
        self.ended.clear()
        self.since = now

    def keep(self, count: int) -> None:
        while len(self.ended) > count:
            self.since = self.ended.popleft().ended
