"""The workers that one source gives a pool: a list of addresses, or a command."""

from abc import ABC, abstractmethod
from collections.abc import Coroutine
from math import inf
from typing import Any

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings
from snakeline.workers.premises import Premises
from snakeline.workers.tenure import Tenure
from snakeline.workers.waiting import wait_until


class Fleet(ABC):
    def __init__(self, dispatcher: Dispatcher, settings: PoolSettings, premises: Premises) -> None:
        self.settings = settings
        self._dispatcher = dispatcher
        self._premises = premises
        self._tenures: dict[str, Tenure] = {}
        self._standing_by = False

    @property
    def workers(self) -> list[LiveWorker]:
        """Those that are not leaving."""
        return [tenure.worker for tenure in self._tenures.values() if not tenure.worker.leaving]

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
                self._dispatcher.set_draining(worker, False)

    def retire(self) -> None:
        """Have each worker finish its work, and then stop."""
        for tenure in self._tenures.values():
            tenure.leave(self._premises.drain_timeout)

    def stop(self) -> None:
        """Tell each worker to stop now."""
        for tenure in self._tenures.values():
            tenure.stop()

    def kill(self) -> None:
        """Cut short the time that stopping workers are given."""
        for tenure in self._tenures.values():
            tenure.care.cancel()

    async def stopped(self) -> None:
        await wait_until(lambda: not self._tenures, inf)

    def _enlist(self, worker: LiveWorker, care: Coroutine[Any, Any, None]) -> None:
        worker.draining = self._standing_by
        tenure = self._tenures[worker.name] = Tenure(worker, self._dispatcher, care)
        tenure.care.add_done_callback(lambda _: self._strike_off(tenure))

    def _strike_off(self, tenure: Tenure) -> None:
        del self._tenures[tenure.worker.name]
