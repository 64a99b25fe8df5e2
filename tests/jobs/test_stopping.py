import asyncio

import pytest

from snakeline.jobs.webhooks import Webhooks


@pytest.mark.parametrize("turns", range(4))
def test_upkeep_that_has_just_been_woken_can_be_stopped(turns):
    """Python 3.11's `wait_for` loses such a cancellation, and snakeline would then never end."""

    async def wake_and_stop():
        webhooks = Webhooks(store=None, memory=None, allowed=list)
        webhooks.is_leader = lambda: False
        upkeep = asyncio.create_task(webhooks.run())
        for _ in range(3):
            await asyncio.sleep(0)
        webhooks._may_be_due.set()
        for _ in range(turns):
            await asyncio.sleep(0)
        upkeep.cancel()
        await asyncio.wait([upkeep], timeout=5)
        assert upkeep.cancelled()

    asyncio.run(wake_and_stop())
