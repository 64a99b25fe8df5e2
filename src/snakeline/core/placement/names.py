"""Which names are models, and when the workers' index may be read again."""

from math import inf

LEAST_GAP = 1.0
MOST_SHARE_OF_TIME = 0.1  # Some servers do nothing else while they list their repository.


class ReadIndex:
    """A command to ask a worker which models there are, and to tell placement with `set_names`."""


class KnownModels:
    def __init__(self) -> None:
        self.known: frozenset[str] = frozenset()
        self.unconfirmed: dict[str, None] = {}  # Unknown names that await the present reading.
        self.is_reading = False
        self.next_reading = -inf

    def begin_reading(self, now: float) -> bool:
        """Return False if a reading is under way, or it is too soon."""
        if self.is_reading or now < self.next_reading:
            return False
        self.is_reading = True
        return True

    def end_reading(self, took: float, now: float) -> None:
        self.is_reading = False
        self.next_reading = now + max(LEAST_GAP, took / MOST_SHARE_OF_TIME)
