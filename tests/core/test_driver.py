"""The scheduler on the event loop."""

import asyncio
from time import monotonic

from snakeline.core.build import FullScheduler
from snakeline.core.control import Policy
from snakeline.core.plugin import Plugin
from snakeline.core.reasons import Ending
from snakeline.core.state import Ticket
from snakeline.dispatch.driver import Driver


class Faulty(Plugin):
    def on_timer(self, key, now):
        raise ValueError("a policy's own fault")


def test_a_fault_in_a_policys_timer_stops_no_other_timer():
    async def wait_without_a_worker():
        scheduler = FullScheduler(Policy(10, 0.05, 600, 0))
        scheduler.add_plugins(faulty := Faulty(scheduler))
        faulty.set_timer(None, monotonic())
        driver, ticket = Driver("pool", scheduler), Ticket()
        driver.submit(ticket)
        await driver.until(lambda: ticket.ending, 5)
        return ticket.ending

    assert asyncio.run(wait_without_a_worker()) is Ending.NO_WORKER
