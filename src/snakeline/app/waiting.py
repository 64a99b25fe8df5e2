"""Wait for several things at once."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence


async def first_of(*awaitables: Awaitable[object]) -> None:
    """Wait for one of them, cancel the rest, and raise what it raised."""
    futures = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _cancel(futures)
    for future in done:
        future.result()


async def all_or_first_error(awaitables: Iterable[Awaitable[object]]) -> None:
    futures = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        await asyncio.gather(*futures)
    finally:
        await _cancel(futures)


async def _cancel(futures: Sequence[asyncio.Future[object]]) -> None:
    for future in futures:
        future.cancel()
    await asyncio.gather(*futures, return_exceptions=True)
