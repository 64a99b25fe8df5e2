"""The workers that one source gives a pool: a list of addresses, or a command."""

from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any

from snakeline.core.blocks import STANDBY
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings
from snakeline.workers.context import ProcessContext
from snakeline.workers.lifecycle import WorkerLifecycle


class Fleet(ABC):
    def __init__(
        self, dispatcher: Dispatcher, settings: PoolSettings, context: ProcessContext
    ) -> None:
        self.settings = settings
        self._dispatcher = dispatcher
        self._context = context
        self._lifecycles: dict[str, WorkerLifecycle] = {}
        self._standing_by = False

    @property
    def workers(self) -> list[LiveWorker]:
        """Those that are not leaving."""
        return [
            lifecycle.worker
            for lifecycle in self._lifecycles.values()
            if not lifecycle.worker.leaving
        ]

    @abstractmethod
    def start(self, standing_by: bool) -> None:
        """Workers that stand by get ready, but take no work until `enter_service`."""

    @abstractmethod
    async def started(self) -> None:
        """Wait until it is as ready as it can be expected to get, or raise SetupError."""

    @abstractmethod
    def configure(self, settings: PoolSettings) -> None: ...

    def scale(self, count: int) -> None:
        cure = "; use drain, or change the list" if self.settings.proxy else ""
        raise SetupError(
            f"snakeline does not start the workers of pool {self._dispatcher.name}, "
            f"so it cannot scale them without --scale-target{cure}"
        )

    def enter_service(self) -> None:
        if self._standing_by:
            self._standing_by = False
            for worker in self.workers:
                self._dispatcher.set_block(worker, STANDBY, False)

    def retire(self) -> None:
        """Have each worker finish its work, and then stop."""
        for lifecycle in self._lifecycles.values():
            lifecycle.leave(self._context.drain_timeout)

    def stop(self) -> None:
        """Tell each worker to stop now."""
        for lifecycle in self._lifecycles.values():
            lifecycle.stop()

    def kill(self) -> None:
        """Cut short the time that stopping workers are given."""
        for lifecycle in self._lifecycles.values():
            lifecycle.care.cancel()

    async def stopped(self) -> None:
        await self._dispatcher.until(lambda: not self._lifecycles)

    def _enlist(self, worker: LiveWorker, care: Coroutine[Any, Any, None]) -> WorkerLifecycle:
        lifecycle = self._lifecycles[worker.name] = WorkerLifecycle(worker, self._dispatcher, care)
        self._dispatcher.set_block(worker, STANDBY, self._standing_by)
        lifecycle.care.add_done_callback(lambda _: self._strike_off(lifecycle))
        return lifecycle

    def _strike_off(self, lifecycle: WorkerLifecycle) -> None:
        del self._lifecycles[lifecycle.worker.name]
        self._dispatcher.remove(lifecycle.worker)
