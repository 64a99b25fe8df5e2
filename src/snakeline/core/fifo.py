"""A queue in order of arrival, which any item can leave at once.

An `OrderedDict` would do, but in a long one each lookup misses the processor's cache. Here whoever
adds an item keeps its `Node`, so nothing is looked up.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Node(Generic[T]):
    def __init__(
        self, item: T, fifo: Fifo[T], ahead: Node[T] | None, behind: Node[T] | None
    ) -> None:
        self.item = item
        self.fifo = fifo
        self.ahead = ahead
        self.behind = behind

    def leave(self) -> None:
        """Call this only once."""
        fifo, ahead, behind = self.fifo, self.ahead, self.behind
        if ahead is None:
            fifo.front = behind
        else:
            ahead.behind = behind
        if behind is None:
            fifo.back = ahead
        else:
            behind.ahead = ahead
        fifo.length -= 1


class Fifo(Generic[T]):
    def __init__(self) -> None:
        self.front: Node[T] | None = None
        self.back: Node[T] | None = None
        self.length = 0

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[T]:
        """The queue must not change meanwhile."""
        node = self.front
        while node is not None:
            yield node.item
            node = node.behind

    def add(self, item: T, at_front: bool = False) -> Node[T]:
        ahead = None if at_front else self.back
        behind = self.front if at_front else None
        node = Node(item, self, ahead, behind)
        if ahead is None:
            self.front = node
        else:
            ahead.behind = node
        if behind is None:
            self.back = node
        else:
            behind.ahead = node
        self.length += 1
        return node

    def first(self) -> T:
        assert self.front is not None
        return self.front.item

    def last(self) -> T:
        assert self.back is not None
        return self.back.item
