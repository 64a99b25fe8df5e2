"""A limit on how long a worker may take, which leaves out snakeline's own pauses."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from snakeline.clock import monotonic
from snakeline.wire.alarm import Alarm


@asynccontextmanager
async def time_limit(seconds: float) -> AsyncIterator[None]:
    """It raises TimeoutError, as `asyncio.timeout` does."""
    async with asyncio.timeout(None) as timeout:
        alarm = Alarm(lambda: timeout.reschedule(0))
        alarm.set(monotonic() + seconds)
        try:
            yield
        finally:
            alarm.discard()
