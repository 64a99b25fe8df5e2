"""Claim a batch's next lines before their slots come free, so that no slot waits for the store.

That is worth doing only for quick lines. A claim that is not used soon is given back, since its
line can neither be cancelled nor run by another dispatcher while it is held.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from itertools import islice
from typing import Any

from snakeline.jobs.attempt import PAUSE_AFTER_STORE_ERROR
from snakeline.jobs.job import Lane, Queued, Work
from snakeline.jobs.memory import SMALL
from snakeline.jobs.store import Refused, Store, StoreError

QUICK = 0.2
HELD_FOR = 0.5
MOST = 64


class EarlyClaims:
    def __init__(
        self,
        store: Store,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        on_queued: Callable[[Lane], None],
    ) -> None:
        self._store, self._spawn, self._on_queued = store, spawn, on_queued
        self._held: dict[str, tuple[asyncio.Future[Work | None], asyncio.TimerHandle]] = {}

    def top_up(self, waiting: Iterable[Queued], depth: int) -> None:
        """`waiting` is in the order in which the lines are likely to start."""
        for job in islice(waiting, min(depth, MOST)):
            if job.id not in self._held and not job.attempts and len(self._held) < MOST:
                claim = asyncio.ensure_future(self._store.begin(job.id, "", time.time(), SMALL))
                timer = asyncio.get_running_loop().call_later(HELD_FOR, self._give_back, job.id)
                self._held[job.id] = claim, timer

    def take(self, id_: str) -> Awaitable[Work | None] | None:
        if id_ not in self._held:
            return None
        claim, timer = self._held.pop(id_)
        timer.cancel()
        return _as_of_now(claim)

    def give_all_back(self) -> None:
        for id_ in list(self._held):
            self._give_back(id_)

    def _give_back(self, id_: str) -> None:
        claim, timer = self._held.pop(id_)
        timer.cancel()
        self._spawn(self._requeue(claim))

    async def _requeue(self, claim: Awaitable[Work | None]) -> None:
        try:
            work = await claim
        except (Refused, StoreError):
            return
        while work is not None:
            try:
                await self._store.requeue(work.claim, counted=False)
            except StoreError:
                await asyncio.sleep(PAUSE_AFTER_STORE_ERROR)
            else:
                self._on_queued(work.as_queued().lane)
                return


async def _as_of_now(claim: Awaitable[Work | None]) -> Work | None:
    work = await claim
    return work and work._replace(started=time.time())
