"""Calls from the workers of one pool to another, and the refusal of those that could deadlock.

A worker holds its slot while it awaits a call. So pools hang if each one's slots are all held for
calls that wait in the next one's queue. The last of those calls closes a cycle, and has to wait.
Refusing such a call is enough, whether the cycle is one request's or several requests' together.
"""

import logging
from collections import Counter
from dataclasses import dataclass, field

from snakeline.core.text import printable
from snakeline.core.ticket import Result, Ticket
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.proxy.placing import Placing
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem

log = logging.getLogger("snakeline")

_Link = tuple[str, str]  # The calling pool, and the called.


@dataclass(frozen=True, slots=True)
class _CountedPlacing(Placing):
    link: _Link = ("", "")
    under_way: Counter[_Link] = field(default_factory=Counter)

    def submit(self, dispatcher: Dispatcher, ticket: Ticket) -> None:
        self.under_way[self.link] += 1
        Placing.submit(self, dispatcher, ticket)

    def over(self, ticket: Ticket, result: Result | None) -> None:
        self.under_way[self.link] -= 1
        if not self.under_way[self.link]:
            del self.under_way[self.link]
        Placing.over(self, ticket, result)


class PoolCalls:
    def __init__(self) -> None:
        self.pools: dict[str, Dispatcher] = {}
        self._under_way: Counter[_Link] = Counter()

    def admit(self, request: Request, called: Dispatcher, where: Placing) -> Placing | Problem:
        caller = printable(request.noted.get(b"snakeline-from", b""))
        if caller in self.pools:
            self.pools[caller].stop_learning_slots()
        if not caller or where.sequence is not None:
            return where
        if not called.scheduler.has_room(where.need) and (back := self._way(called.name, caller)):
            detail = (
                f"pools call each other in a cycle ({' -> '.join([caller, *back])}), and pool "
                f"{called.name} has no free slot, so this call could wait for ever; "
                "break the cycle, or make the calling methods async"
            )
            log.warning("%s", detail)
            return Problem(508, "pool_cycle", detail)
        return _CountedPlacing(where.need, link=(caller, called.name), under_way=self._under_way)

    def _way(self, start: str, end: str) -> list[str] | None:
        """The pools through which calls now lead from one to the other."""
        ways = {start: [start]}
        reached = [start]
        for pool in reached:
            for caller, called in self._under_way:
                if caller == pool and called not in ways:
                    ways[called] = [*ways[pool], called]
                    reached.append(called)
        return ways.get(end)
