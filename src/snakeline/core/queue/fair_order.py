"""The order in which one sub-queue's tickets start: by priority, by fair share, then by order time.

Each share has a lane, with one queue for each grade, so no step depends on how many tickets wait.
"""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush, heapreplace, merge
from itertools import islice

from snakeline.core.fifo import Fifo
from snakeline.core.state import Share, Ticket

Rank = tuple[int, float, float, int]
_Lane = dict[int, Fifo[Ticket]]  # One share's tickets, by grade.


def rank(ticket: Ticket) -> Rank:
    """The lowest goes first."""
    share = ticket.share
    return share.priority, share.served, ticket.order_time, ticket.number


class FairOrder:
    def __init__(self) -> None:
        self._lanes: dict[Share, _Lane] = {}
        # A heap. An entry lapses when its lane empties, and falls behind as its share is served.
        self._next: list[tuple[int, float, int, Share, _Lane]] = []
        self._opened = 0

    def add(self, ticket: Ticket, at_front: bool) -> None:
        share = ticket.share
        lane = self._lanes.get(share)
        if lane is None:
            if len(self._next) > 2 * len(self._lanes) + 8:
                self._next = [entry for entry in self._next if entry[-1]]
                heapify(self._next)
            lane = self._lanes[share] = {}
            self._opened += 1
            heappush(self._next, (share.priority, share.served, self._opened, share, lane))
        tickets = lane.get(ticket.grade)
        if tickets is None:
            tickets = lane[ticket.grade] = Fifo()
        ticket.in_lane = tickets.add(ticket, at_front)

    def remove(self, ticket: Ticket) -> None:
        node, ticket.in_lane = ticket.in_lane, None
        assert node is not None
        node.leave()
        if not node.fifo.length:
            lane = self._lanes[ticket.share]
            del lane[ticket.grade]
            if not lane:
                del self._lanes[ticket.share]

    def first(self) -> Ticket:
        """The ticket that should start next. There must be one."""
        while True:
            priority, served, opened, share, lane = self._next[0]
            if not lane:
                heappop(self._next)
            elif served != share.served:
                heapreplace(self._next, (priority, share.served, opened, share, lane))
            elif len(lane) == 1:
                return next(iter(lane.values())).first()
            else:
                return min((tickets.first() for tickets in lane.values()), key=rank)

    def front(self, most: int) -> list[Ticket]:
        """The first few in order, as the shares stand now."""
        lanes = [merge(*lane.values(), key=rank) for lane in self._lanes.values()]
        return list(islice(merge(*lanes, key=rank), most))

    def surely_ahead_of(self, ticket: Ticket) -> int:
        """How many a newcomer has before it, at the least."""
        return len(self._lanes.get(ticket.share, {}).get(ticket.grade, ()))

    def forecast(self, most: int, cost: float) -> Iterator[tuple[Rank, Ticket]]:
        """The first few of each share, with the ranks that they should have when they start."""
        for share, lane in self._lanes.items():
            for ahead, ticket in enumerate(islice(merge(*lane.values(), key=rank), most)):
                served = share.served + ahead * cost
                yield (share.priority, served, ticket.order_time, ticket.number), ticket
