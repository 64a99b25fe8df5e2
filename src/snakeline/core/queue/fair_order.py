"""The order in which one sub-queue's tickets start: by priority, by fair share, then by turn.

A ticket's turn comes on arrival, or under short-first some time later, in proportion to its cost.
Later tickets pass it only during that time, so none starves. Tickets of about the same cost wait in
order of arrival, so no step here depends on how many wait.
"""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush, heapreplace, merge
from itertools import islice
from math import log2
from typing import Final

from snakeline.core.fifo import Fifo
from snakeline.core.queue.shares import Share
from snakeline.core.ticket import Ticket

# Times its own cost. More lowers the mean wait little, and lengthens the tail.
PASSED_FOR: Final = 1.5

Rank = tuple[int, float, float, int]
_Lane = dict[int, Fifo]  # One share's tickets, by grade.


def rank(ticket: Ticket) -> Rank:
    """The lowest goes first."""
    share = ticket.share
    return share.priority, share.served, ticket.turn, ticket.number


def put_off(ticket: Ticket, cost: float, longest: float) -> None:
    """For short-first."""
    ticket.turn += min(PASSED_FOR * cost, longest)
    ticket.grade = round(2 * log2(min(max(cost, 1e-4), 1e4)))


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
        place, ticket.in_lane = ticket.in_lane, None
        assert place is not None
        place.leave()
        if not place.row.length:
            lane = self._lanes[ticket.share]
            del lane[ticket.grade]
            if not lane:
                del self._lanes[ticket.share]

    def first(self) -> Ticket:
        """It must not be empty."""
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

    def surely_ahead_of(self, ticket: Ticket) -> int:
        """How many a newcomer has before it, at the least."""
        return len(self._lanes.get(ticket.share, {}).get(ticket.grade, ()))

    def forecast(self, most: int, cost: float) -> Iterator[tuple[Rank, Ticket]]:
        """The first few of each share, with the ranks that they should have when they start."""
        for share, lane in self._lanes.items():
            for ahead, ticket in enumerate(islice(merge(*lane.values(), key=rank), most)):
                served = share.served + ahead * cost
                yield (share.priority, served, ticket.turn, ticket.number), ticket
