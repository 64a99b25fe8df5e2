"""Which routes need no turn on a kind of worker, as their calls were seen to run beside others."""

from collections import deque
from math import inf
from typing import Final, NamedTuple

from snakeline.core.costs import route_of

BELIEVED_FOR: Final = 900.0
MOST_SLOW: Final = 64


class Finding(NamedTuple):
    free: frozenset[int]
    in_turn: frozenset[int] | None = None
    """If given, all others are free too, since a path with an id in it is a new route each time."""


class Routes:
    def __init__(self) -> None:
        self.until = inf  # It is infinite while every route takes turns.
        self._free: set[int] = set()
        self._in_turn: frozenset[int] | None = None
        self._slow: deque[int] = deque(maxlen=MOST_SLOW)

    def note(self, finding: Finding, now: float) -> None:
        self.until = now + BELIEVED_FOR
        self._free |= finding.free
        if finding.in_turn is not None:
            self._in_turn = finding.in_turn

    def note_slow(self, kind: int) -> None:
        """A call that was taken to be free may have waited. Its route must now show that it is."""
        if self.needs_no_turn(kind) and route_of(kind) not in self._free:
            self._slow.append(route_of(kind))

    def forget(self) -> None:
        self.until, self._in_turn = inf, None
        self._free.clear()

    def needs_no_turn(self, kind: int) -> bool:
        route, in_turn = route_of(kind), self._in_turn
        if route in self._free:
            return True
        return in_turn is not None and route not in in_turn and route not in self._slow
