"""Waiting tickets in order, any of which can leave at once.

An `OrderedDict` would do, but in a long one each lookup misses the processor's cache. Here whoever
adds a ticket keeps its `Node`, so nothing is looked up.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from snakeline.core.ticket import Ticket


class Node:
    def __init__(self, ticket: Ticket, row: Fifo, ahead: Node | None, behind: Node | None) -> None:
        self.ticket = ticket
        self.row = row
        self.ahead = ahead
        self.behind = behind

    def leave(self) -> None:
        """Only once."""
        row, ahead, behind = self.row, self.ahead, self.behind
        if ahead is None:
            row.front = behind
        else:
            ahead.behind = behind
        if behind is None:
            row.back = ahead
        else:
            behind.ahead = ahead
        row.length -= 1


class Fifo:
    def __init__(self) -> None:
        self.front: Node | None = None
        self.back: Node | None = None
        self.length = 0

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Ticket]:
        """The row must not change meanwhile."""
        place = self.front
        while place is not None:
            yield place.ticket
            place = place.behind

    def add(self, ticket: Ticket, at_front: bool = False) -> Node:
        ahead, behind = (None, self.front) if at_front else (self.back, None)
        place = Node(ticket, self, ahead, behind)
        if ahead is None:
            self.front = place
        else:
            ahead.behind = place
        if behind is None:
            self.back = place
        else:
            behind.ahead = place
        self.length += 1
        return place

    def first(self) -> Ticket:
        assert self.front is not None
        return self.front.ticket

    def last(self) -> Ticket:
        assert self.back is not None
        return self.back.ticket
