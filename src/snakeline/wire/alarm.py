"""A timeout that costs next to nothing to put off."""

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic


class Alarm:
    """Putting it off only stores a number; the loop's timer catches up when it fires.

    A busy connection moves its timeout several times for each request, and so touches the loop's
    timers about once for each timeout's length instead.
    """

    def __init__(self, ring: Callable[[], None]) -> None:
        self.when = inf
        self._ring: Callable[[], None] | None = ring
        self._armed_for = inf
        self._timer: asyncio.TimerHandle | None = None

    def set(self, when: float) -> None:
        self.when = when
        if when < self._armed_for and self._ring is not None:
            if self._timer is not None:
                self._timer.cancel()
            self._armed_for = when
            # The loop counts whole milliseconds, and would else fire early and spin.
            delay = when - monotonic() + 0.001
            self._timer = asyncio.get_running_loop().call_later(delay, self._check)

    def discard(self) -> None:
        """Switch it off for good, and let go of its owner."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._ring = None

    def _check(self) -> None:
        self._timer = None
        self._armed_for = inf
        if self.when > monotonic():
            self.set(self.when)
        elif self._ring is not None:
            self.when = inf
            self._ring()
