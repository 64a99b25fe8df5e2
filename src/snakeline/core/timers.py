"""Things that fall due at a set time."""

from collections.abc import Hashable, Iterator
from heapq import heappop, heappush
from math import inf
from typing import Final, Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)

STEPS_PER_SECOND: Final = 256  # A power of two, so that times and steps convert exactly.


class Timers(Generic[Item]):
    """Items fall due at most one step late, and never early.

    They are filed by step, so the cost of adding one does not grow with the number filed, and one
    that is removed is let go of at once.
    """

    def __init__(self) -> None:
        self.next_due = inf
        """Nothing falls due before this."""
        self._step_of: dict[Item, int] = {}
        self._items_at: dict[int, dict[Item, None]] = {}
        self._steps: list[int] = []  # A heap, which may list steps that have emptied.

    def __contains__(self, item: Item) -> bool:
        return item in self._step_of

    def __len__(self) -> int:
        return len(self._step_of)

    def set(self, item: Item, when: float) -> None:
        self.discard(item)
        if when == inf:
            return
        step = self._step_of[item] = int(when * STEPS_PER_SECOND) + 1
        if step in self._items_at:
            self._items_at[step][item] = None
            return
        self._items_at[step] = {item: None}
        heappush(self._steps, step)
        if len(self._steps) > 2 * len(self._items_at) + 64:
            self._steps = sorted(self._items_at)
        self.next_due = min(self.next_due, step / STEPS_PER_SECOND)

    def discard(self, item: Item) -> None:
        if (step := self._step_of.get(item)) is not None:
            del self._step_of[item]
            items = self._items_at[step]
            del items[item]
            if not items:
                del self._items_at[step]

    def take_due(self, now: float) -> Iterator[Item]:
        """Remove and yield what is due. Timers may be set or discarded between items."""
        while self._steps:
            step = self._steps[0]
            if step not in self._items_at:
                heappop(self._steps)
            elif step > now * STEPS_PER_SECOND:
                self.next_due = step / STEPS_PER_SECOND
                return
            else:
                for item in list(self._items_at[step]):
                    if self._step_of.get(item) == step:
                        self.discard(item)
                        yield item
        self.next_due = inf
