"""Charge each tenant's share for the time that its tickets hold slots, or for their tokens.

Tokens are charged at the seconds that a token takes on average, so that both kinds can be compared.
"""

from snakeline.core.caches.account import Caches
from snakeline.core.control import Control
from snakeline.core.costs import Costs
from snakeline.core.plugin import Plugin
from snakeline.core.reasons import UNSENT, Result
from snakeline.core.state import ONE_SLOT, Lease


class Charges(Plugin):
    def __init__(self, control: Control, costs: Costs, caches: Caches) -> None:
        super().__init__(control)
        self._costs = costs
        self._caches = caches
        self._shares = control.queue.shares
        self._advances: dict[Lease, float] = {}

    def on_start(self, lease: Lease, now: float) -> None:
        if self._shares.are_contested and ONE_SLOT in lease.ticket.need.claims:
            ticket = lease.ticket
            if ticket.prompt is None:
                expected = self._costs.expected(ticket)
            else:
                expected = self._caches.seconds_to_charge(lease)
            self._advances[lease] = expected
            self._shares.charge(ticket.share, expected)

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        if self._advances and lease in self._advances:
            seconds = 0.0 if result is UNSENT else (now - lease.started) / lease.worker.slowness
            if seconds and lease.ticket.prompt is not None:
                seconds = self._caches.seconds_to_charge(lease)
            self._shares.correct(lease.ticket.share, seconds - self._advances.pop(lease))
