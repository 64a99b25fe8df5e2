import asyncio
from math import inf

from snakeline.core.reasons import Result
from snakeline.core.record import Record
from snakeline.core.state import Ticket
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker, Slots
from snakeline.inference.open_inference import Call, Kind
from snakeline.proxy import tickets
from snakeline.proxy.inspection import Facts
from snakeline.proxy.pool_calls import PoolCalls
from snakeline.proxy.routing import Destination
from snakeline.settings.address import Address
from snakeline.settings.schema import PoolSettings
from snakeline.wire.descriptors import Descriptors
from snakeline.wire.message import Request
from snakeline.wire.spool import Room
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
        worker = LiveWorker("w", Address(), Slots(2, "test"))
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


def test_a_sequence_that_would_close_a_cycle_of_pool_calls_is_refused():
    async def scenario():
        calls, destinations = PoolCalls(), {}
        for name in "ab":
            dispatcher = Dispatcher(name, settings := PoolSettings())
            dispatcher.add(worker := LiveWorker("w", Address(), Slots(1, "test")))
            dispatcher.mark_ready(worker)
            room = Room(1, 0, None)
            destinations[name] = Destination(dispatcher, settings, Descriptors(1), 1, room, (), {})
            destinations[name].pool_calls = calls

        def start_sequence(caller, called, id_):
            request, facts = Request(b"/"), Facts(Kind.INFER, 0)
            request.noted[b"snakeline-from"] = caller
            facts.call = Call("m", sequence=id_, starts=True)
            record = Record(b"", b"POST", b"/", 0)
            ticket = tickets.make(destinations[called], request, facts, record, inf)
            if isinstance(ticket, Ticket):
                ticket.owner = Owner()
                tickets.submit(destinations[called], ticket)
            return ticket

        assert start_sequence(b"", "a", 1).lease and start_sequence(b"a", "b", 2).lease
        assert start_sequence(b"b", "a", 3).code == "pool_cycle"
        assert len(destinations["a"].dispatcher.sequences.here) == 1

    asyncio.run(scenario())
