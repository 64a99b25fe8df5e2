"""Each tenant's account at each priority: the work done for it, and its waiting tickets.

The tenant that has been served least goes next. An idle tenant earns no credit, and using
spare capacity is not held against it later.
"""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Final

from snakeline.core.need import LOW, NORMAL
from snakeline.core.state import Share, Ticket

MOST_SHARES = 4096  # Beyond this, the share that has been silent longest is forgotten.
BACKGROUND: Final = LOW + 1
SPARE: Final = BACKGROUND + 1


class Shares:
    def __init__(self) -> None:
        self.are_contested = False  # No account is kept until a second share appears.
        self.usual = Share(NORMAL, "")
        self._background = Share(BACKGROUND, "")
        self._spare = Share(SPARE, "")
        self._named: OrderedDict[tuple[int, str], Share] = OrderedDict()
        # By priority: how much the last share to start a ticket had been served.
        self._levels = [0.0] * (SPARE + 1)
        self._backlogs = [_ByBacklog() for _ in range(LOW + 1)]

    def __len__(self) -> int:
        return len(self._named)

    def share_of(self, ticket: Ticket) -> Share:
        priority, tenant = ticket.hints.priority, ticket.hints.tenant
        if ticket.need.background:
            priority = SPARE if ticket.is_spare else BACKGROUND
        key = priority, tenant
        if priority == NORMAL and not tenant:
            share = self.usual
        elif priority > LOW and not tenant:
            share = self._spare if ticket.is_spare else self._background
        elif key in self._named:
            share = self._named[key]
            self._named.move_to_end(key)
        else:
            share = self._named[key] = Share(priority, tenant)
            self.are_contested = True
            if len(self._named) > MOST_SHARES:
                self._named.popitem(last=False)
        if share.served < self._levels[priority] and not share.waiting:
            share.served, share.credit = self._levels[priority], 0.0
        return share

    def charge(self, share: Share, expected: float) -> None:
        """Charge in advance, or one tenant could take every slot before its first request ended."""
        level = self._levels[share.priority] = max(self._levels[share.priority], share.served)
        share.served = level
        self.correct(share, expected)

    def correct(self, share: Share, seconds: float) -> None:
        share.served += max(seconds - share.credit, 0.0)
        share.credit = max(share.credit - seconds, 0.0)

    def note_waiting(self, ticket: Ticket) -> None:
        share, need = ticket.share, ticket.need
        if not need.background and (not need.follow_up or ticket.prompt is not None):
            ticket.in_share = share.waiting.add(ticket)
            if share is not self.usual:
                self._backlogs[share.priority].move(share, len(share.waiting) - 1)

    def note_gone(self, ticket: Ticket) -> None:
        share = ticket.share
        if ticket.in_share is not None:
            ticket.in_share.leave()
            ticket.in_share = None
            if share is not self.usual:
                self._backlogs[share.priority].move(share, len(share.waiting) + 1)

    def displaced_by(self, newcomer: Share) -> Ticket | None:
        """A full queue gives up the newest ticket of the heaviest tenant at the lowest priority."""
        for priority in range(LOW, newcomer.priority - 1, -1):
            heaviest = next(self._heaviest_first(priority), None)
            if heaviest is not None and (
                priority > newcomer.priority or len(heaviest.waiting) > len(newcomer.waiting) + 1
            ):
                return heaviest.waiting.last()
        return None

    def waiting(self) -> Iterator[Share]:
        """The shares with tickets waiting: the highest priority first, and then the heaviest."""
        for priority in range(LOW + 1):
            yield from self._heaviest_first(priority)

    def _heaviest_first(self, priority: int) -> Iterator[Share]:
        usual = len(self.usual.waiting) if priority == NORMAL else 0
        for share in self._backlogs[priority]:
            if usual >= len(share.waiting):
                usual = 0
                yield self.usual
            yield share
        if usual:
            yield self.usual


class _ByBacklog:
    """Shares by how many tickets each has waiting. Those numbers change by one at a time."""

    def __init__(self) -> None:
        self._having: dict[int, OrderedDict[Share, None]] = {}
        self._most = 0

    def __iter__(self) -> Iterator[Share]:
        for count in range(self._most, 0, -1):
            yield from self._having.get(count, ())

    def move(self, share: Share, had: int) -> None:
        has = len(share.waiting)
        if had:
            del self._having[had][share]
            if not self._having[had]:
                del self._having[had]
        if has:
            self._having.setdefault(has, OrderedDict())[share] = None
        if has > self._most or self._most not in self._having:
            self._most = has
