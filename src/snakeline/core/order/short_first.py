"""Under `--order short-first`, let cheap requests pass costly ones for a bounded time.

A ticket's order time is put off in proportion to its cost. Later tickets pass it only during that
time, so none starves.
"""

from math import log2
from typing import Final

from snakeline.core.control import Control
from snakeline.core.costs import Costs
from snakeline.core.plugin import Plugin
from snakeline.core.reasons import Ending
from snakeline.core.state import Ticket

# In multiples of the ticket's own cost. More lowers the mean wait little, and lengthens the tail.
PASSED_FOR: Final = 2.5


class ShortFirst(Plugin):
    def __init__(self, control: Control, costs: Costs) -> None:
        super().__init__(control)
        self._costs = costs

    def check_arrival(self, ticket: Ticket, now: float) -> Ending | None:
        policy = self.control.policy
        if policy.short_first and not (ticket.need.background or ticket.need.follow_up):
            cost = self._costs.claimed(ticket)
            ticket.order_time += min(PASSED_FOR * cost, policy.queue_timeout / 4)
            ticket.grade = round(2 * log2(min(max(cost, 1e-4), 1e4)))
        return None
