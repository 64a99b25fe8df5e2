"""Which names are models, and when the workers' index may be read again."""

from math import inf

LEAST_GAP = 1.0
MOST_SHARE_OF_TIME = 0.1  # Some servers do nothing else while they list their repository.


class Names:
    def __init__(self) -> None:
        self.known: frozenset[str] = frozenset()
        self.doubtful: dict[str, None] = {}  # Asked for, and awaiting the reading under way.
        self.is_reading = False
        self._next_reading = -inf

    def begin_reading(self, now: float) -> bool:
        """Return False if one is under way, or it is too soon."""
        if self.is_reading or now < self._next_reading:
            return False
        self.is_reading = True
        return True

    def end_reading(self, took: float, now: float) -> None:
        self.is_reading = False
        self._next_reading = now + max(LEAST_GAP, took / MOST_SHARE_OF_TIME)
