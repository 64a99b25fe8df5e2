"""A worker's time in a pool, from joining to leaving."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from snakeline.core.blocks import LEAVING
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.log import log


class WorkerLifecycle:
    def __init__(
        self, worker: LiveWorker, dispatcher: Dispatcher, task: Coroutine[Any, Any, None]
    ) -> None:
        """`task` probes or supervises the worker until it is cancelled."""
        self.worker = worker
        self.task = asyncio.create_task(task)
        self._dispatcher = dispatcher
        self._leaving: asyncio.Task[None] | None = None
        self._stopping = False
        dispatcher.add(worker)

    @property
    def can_stay(self) -> bool:
        return self.worker.leaving and not self._stopping

    def leave(self, drain_timeout: Callable[[], float], makes_room: bool = False) -> None:
        """Take no more work, and stop once the present work is done.

        If it `makes_room` for a successor, its WebSockets and the calls that nobody awaits have
        only the drain timeout, and not even that while requests wait for the successor.
        """
        if not self.worker.leaving:
            self._dispatcher.set_block(self.worker, LEAVING, True)
            self._leaving = asyncio.create_task(self._stop_when_done(drain_timeout, makes_room))

    def stay(self) -> None:
        """Undo `leave`."""
        assert self._leaving is not None
        self._leaving.cancel()
        self._dispatcher.set_block(self.worker, LEAVING, False)

    def stop(self) -> None:
        if self._stopping or self.task.done():
            return
        self._stopping = True
        self._dispatcher.set_block(self.worker, LEAVING, True)
        if self._leaving is not None:
            self._leaving.cancel()
        self.task.cancel()

    async def _stop_when_done(self, drain_timeout: Callable[[], float], makes_room: bool) -> None:
        worker, until = self.worker, self._dispatcher.until

        def is_done() -> bool:
            return not (worker.has_awaited_work if makes_room else worker.has_work_here)

        await until(is_done)
        await until(  # WebSockets need never end.
            lambda: worker.is_quiet or (makes_room and self._is_in_the_way()), drain_timeout()
        )
        await until(is_done)  # An open stream may have sent more.
        self._leaving = None
        self.stop()
        log.info("%s has finished its work and is leaving", worker.name)

    def _is_in_the_way(self) -> bool:
        pool = self._dispatcher
        is_awaited = (
            pool.scheduler.queue.length or pool.awaiting_a_worker
        ) and not pool.least_busy()
        return bool(is_awaited) and not (self.worker.bypassing or self.worker.streams)
