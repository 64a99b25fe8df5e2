"""Slow down refusals when they come in a storm.

Callers that try again at once turn instant refusals into a busy loop, which leaves no time for the
requests that were accepted. A refusal that comes a little later slows its caller as well.
"""

from typing import Final

PER_SECOND: Final = 200
BURST: Final = 200
LONGEST_DELAY: Final = 1.0
SHARE_OF_DEADLINE: Final = 0.9  # The caller must still be there to hear why.


class RefusalPace:
    def __init__(self) -> None:
        self._next_turn = 0.0

    def delay(self, now: float, deadline: float) -> float:
        """The seconds for which a request that is refused on arrival should wait to be told."""
        earliest, latest = now - BURST / PER_SECOND, now + LONGEST_DELAY
        self._next_turn = min(max(self._next_turn, earliest) + 1 / PER_SECOND, latest)
        return max(min(self._next_turn - now, SHARE_OF_DEADLINE * (deadline - now)), 0.0)
