import asyncio

from snakeline.core.reasons import Result
from snakeline.core.state import Ticket
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker, Slots
from snakeline.settings.address import Address
from snakeline.settings.schema import PoolSettings
from tests.support.invariants import violations


class Owner:
    def __init__(self, on_start=lambda: None):
        self.ticket = Ticket(self)
        self.started = False
        self._on_start = on_start

    def start(self, lease, worker):
        self.started = True
        self._on_start()


def test_a_ticket_that_ends_before_its_start_is_carried_out_leaks_no_slot():
    async def scenario():
        dispatcher = Dispatcher("pool", PoolSettings())
        worker = LiveWorker("w", Address(), None, Slots(2, "test"))
        dispatcher.add(worker)
        second, third = Owner(), Owner()
        first = Owner(on_start=lambda: dispatcher.leave(second.ticket))
        for owner in (first, second, third):
            dispatcher.submit(owner.ticket)

        dispatcher.mark_ready(worker)  # Grants the first two in one event.
        assert [owner.started for owner in (first, second, third)] == [True, False, True]
        for owner in (first, third):
            dispatcher.finish(owner.ticket.lease, Result.OK)
        assert not worker.leases and not list(violations(dispatcher.scheduler))

    asyncio.run(scenario())
