"""Notice a backlog on a route that a count was not learned from, which may take no turns at all."""

from collections import OrderedDict
from typing import Final

from snakeline.core.costs import route_of

BACKLOG: Final = 8  # Tickets that have had to wait.
MOST_ROUTES: Final = 1024


class NewRoutes:
    def __init__(self) -> None:
        self._waits: OrderedDict[int, int] = OrderedDict()

    def note_wait(self, kind: int) -> bool:
        """Return True once for each route, when its calls first make a backlog."""
        route, waits = route_of(kind), self._waits
        count = waits.get(route, 0)
        if count >= BACKLOG:
            waits.move_to_end(route)
            return False
        waits[route] = count + 1
        if len(waits) > MOST_ROUTES:
            waits.popitem(last=False)
        return count + 1 == BACKLOG
