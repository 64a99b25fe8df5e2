"""Wait for something, but only so long."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    """Polls, so it is for housekeeping and never for dispatch."""
    end = monotonic() + seconds
    while not condition() and monotonic() < end:
        await asyncio.sleep(0.02)
