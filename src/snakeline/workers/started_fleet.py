"""Workers that snakeline starts and keeps running."""

import itertools
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from math import inf

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import AUTO_SOURCE, LiveWorker, Slots
from snakeline.settings.address import Address
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings
from snakeline.workers.fleet import Fleet
from snakeline.workers.health import HealthWatch, Interview
from snakeline.workers.launch import Launch, gpus_for
from snakeline.workers.premises import Premises
from snakeline.workers.scaling import by_worth
from snakeline.workers.supervisor import Berth, Supervisor
from snakeline.workers.tenure import Tenure
from snakeline.workers.waiting import wait_until

log = logging.getLogger("snakeline")


class StartedFleet(Fleet):
    _interview: Interview | None = None

    def __init__(
        self,
        dispatcher: Dispatcher,
        settings: PoolSettings,
        premises: Premises,
        launch: Launch,
        name_pattern: str,
    ) -> None:
        super().__init__(dispatcher, _with_health(settings, launch), premises)
        self._launch = launch
        self._name_pattern = name_pattern  # With {} for the index.
        self._starting = True
        self._failure: BaseException | None = None

    @property
    def size(self) -> int | None:
        # A worker that is stopping still has its GPU, which the next may need.
        if any(each.worker.leaving and not each.can_stay for each in self._tenures.values()):
            return None
        return None if self._failure and self._starting else len(self.workers)

    @property
    def usual_size(self) -> int:
        return self._launch.workers

    def start(self, standing_by: bool) -> None:
        self._standing_by = standing_by
        has_an_address = any(map(self._launch.names, ("{port}", "{grpc_port}", "{socket}")))
        if not (has_an_address or self.settings.pull):
            log.info("the command has no {port} or {socket}, so it must listen on $PORT")
        self._scale_as_set()

    async def started(self) -> None:
        def settled() -> bool:
            return bool(self._failure) or all(worker.has_been_ready for worker in self.workers)

        await wait_until(settled, inf)
        self._starting = False
        if self._failure is not None:
            raise self._failure

    def configure(self, settings: PoolSettings) -> None:
        recount = settings.workers != self.settings.workers  # Else an operator's `scale` stands.
        self.settings = _with_health(settings, self._launch)
        for tenure in self._tenures.values():
            self._dispatcher.set_slots(tenure.worker, self._slots())
        if recount:
            self._scale_as_set()

    def scale(self, count: int) -> None:
        for tenure in self._tenures.values():
            if tenure.can_stay and len(self.workers) < count:
                tenure.stay()
        unused = (i for i in itertools.count() if self._name(i) not in self._tenures)
        for _ in range(count - len(self.workers)):
            self._add(next(unused))
        for worker in by_worth(self.workers)[count:]:
            self._tenures[worker.name].leave(self._premises.drain_timeout)

    def _scale_as_set(self) -> None:
        """Even a pool that may have none starts with a worker, so that a bad command shows."""
        fewest, most = self.settings.bounds(self.usual_size)
        self.scale(max(fewest, min(self.settings.workers or self.usual_size, most)))

    def _add(self, index: int) -> None:
        worker = LiveWorker(self._name(index), Address(), None, self._slots())
        worker.gpus = gpus_for(index, self.settings)
        berth = partial(self._berth, worker, index)
        supervisor = Supervisor(
            worker, berth, self._dispatcher, lambda: self.settings, self._premises
        )
        self._enlist(worker, supervisor.run(must_start=self._starting))

    @asynccontextmanager
    async def _berth(self, worker: LiveWorker, index: int) -> AsyncIterator[Berth]:
        launch, settings, addresses = self._launch, self.settings, self._premises.addresses
        # A new address each time, so that nothing meant for the old process reaches the new.
        worker.address, worker.grpc_address = taken = addresses.take_for(launch)
        try:
            yield Berth(
                launch.command_for(index, *taken),
                launch.env_for(index, worker.address, settings),
                settings.directory,
                HealthWatch(worker, self._dispatcher, lambda: self.settings, self._interview),
            )
        finally:
            addresses.give_back(*taken)

    def _strike_off(self, tenure: Tenure) -> None:
        super()._strike_off(tenure)
        if not tenure.care.cancelled():
            self._failure = self._failure or tenure.care.exception()
            if not isinstance(tenure.care.exception(), SetupError):
                log.error("internal error", exc_info=tenure.care.exception())

    def _name(self, index: int) -> str:
        return self._name_pattern.format(index)

    def _slots(self) -> Slots:
        launch = self._launch
        if self.settings.slots is not None:
            return Slots(self.settings.slots, "from --slots")
        if launch.slots is not None:
            return Slots(launch.slots, launch.slots_source)
        why = f" ({launch.slots_source})" if launch.slots_source else ""
        return Slots(None, AUTO_SOURCE + why)


def _with_health(settings: PoolSettings, launch: Launch) -> PoolSettings:
    if settings.health == "auto" and launch.health is not None:
        return settings.model_copy(update={"health": launch.health})
    return settings
