"""Why a worker leaves decides how long its sockets may keep it."""

import asyncio

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker, Slots
from snakeline.settings.address import Address
from snakeline.settings.schema import PoolSettings
from snakeline.workers.lifecycle import Departure, WorkerLifecycle


def test_only_a_withdrawn_worker_stops_without_waiting_for_its_sockets():
    async def leave():
        dispatcher, lifecycles = Dispatcher("pool", PoolSettings()), {}
        for why in Departure:
            worker = LiveWorker(why.name, Address(), Slots(1, "the test"))
            worker.hang_ups["a socket"] = lambda: None
            lifecycles[why] = WorkerLifecycle(worker, dispatcher, asyncio.sleep(600))
            lifecycles[why].leave(lambda: 600, why)
        await asyncio.wait([lifecycles[Departure.WITHDRAWN].task], timeout=30)
        return [why for why, each in lifecycles.items() if each.task.done()]

    assert asyncio.run(leave()) == [Departure.WITHDRAWN]
