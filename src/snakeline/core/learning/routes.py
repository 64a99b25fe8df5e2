"""Which routes take turns on a kind of worker, where others were seen to run beside them."""

from math import inf
from typing import Final

from snakeline.core.costs import route_of

BELIEVED_FOR: Final = 900.0


class Routes:
    """It lists those that do, since a path with an id in it is a new route each time."""

    def __init__(self) -> None:
        self.in_turn: frozenset[int] | None = None  # None if all do.
        self.until = inf

    def note(self, in_turn: frozenset[int], now: float) -> None:
        self.in_turn, self.until = in_turn, now + BELIEVED_FOR

    def forget(self) -> None:
        self.in_turn, self.until = None, inf

    def needs_no_turn(self, kind: int) -> bool:
        return self.in_turn is not None and route_of(kind) not in self.in_turn
