"""Workers that snakeline starts and keeps running."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from snakeline.client.protocol import INDEX_VARIABLE
from snakeline.core.need import UNLIMITED
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.drains import Drain
from snakeline.dispatch.live_worker import LiveWorker, Slots
from snakeline.log import log
from snakeline.settings.address import Address
from snakeline.settings.errors import SetupError
from snakeline.settings.gpus import VISIBLE_DEVICES, check_even
from snakeline.settings.schema import PoolSettings
from snakeline.wire.ask import Asker
from snakeline.workers.context import ProcessContext
from snakeline.workers.fleet import Fleet, busiest_first
from snakeline.workers.gpus import GpuUse
from snakeline.workers.health import HealthWatch
from snakeline.workers.launch import Launch, base_env, variables_with
from snakeline.workers.lifecycle import WorkerLifecycle
from snakeline.workers.methods import BATCH_OF
from snakeline.workers.origin import origin_of
from snakeline.workers.start_up import StartUp
from snakeline.workers.supervisor import DidNotStart, ProcessSpec, Supervisor


class Names(NamedTuple):
    stem: str
    suffix: str
    """It tells a reload's workers from those whose places they take."""

    def place(self, index: int) -> str:
        return f"{self.stem}-{index}"

    def worker(self, index: int) -> str:
        return self.place(index) + self.suffix


class StartedFleet(Fleet):
    trouble = ""
    _fatal_statuses: tuple[int, ...] = ()

    def __init__(
        self,
        dispatcher: Dispatcher,
        settings: PoolSettings,
        context: ProcessContext,
        launch: Launch,
        names: Names,
    ) -> None:
        super().__init__(dispatcher, _with_health(settings, launch), context)
        self._launch = launch
        self._capacity = launch.capacity
        self._names = names
        self.usual_size = launch.workers
        self._wanted = 0
        self._starting = True
        self._start_up = StartUp(lambda: self.workers, self._replaced, self._fatal_statuses)
        self._failure: BaseException | None = None

    @property
    def size(self) -> int | None:
        """It is None while the autoscaler must leave it alone."""
        return None if self._exiting() or (self._failure and self._starting) else len(self.workers)

    @property
    def room(self) -> int:
        """How many workers it can have without starting one in a drained place."""
        absent, places = self._dispatcher.drains.absent(self.workers), range(self._places())
        return sum(self._names.place(index) not in absent for index in places)

    def start(self, standing_by: bool) -> None:
        self._standing_by = standing_by
        has_an_address = any(map(self._launch.names, ("{port}", "{grpc_port}", "{socket}")))
        if not (has_an_address or self.settings.pull):
            log.info("the command has no {port} or {socket}, so it must listen on $PORT")
        fewest, most = self.settings.bounds(self.usual_size)  # A service states its size late.
        check_even(self.settings, [*range(fewest, most + 1), self.scaled_to or 0])
        self._scale_as_set()

    async def started(self) -> None:
        if self.settings.is_swapped:
            return
        await self._dispatcher.until(lambda: self._failure or self._start_up.has_succeeded)
        self._starting = False
        if self._failure is not None:
            raise self._failure
        if failed := self._start_up.failing:
            count, why = len(self.workers), self._start_up.failures[failed[0]]
            words = "pool %s has %d of its %d workers, and keeps trying the rest. %s"
            log.warning(words, self._dispatcher.name, count - len(failed), count, why)

    def configure(self, settings: PoolSettings) -> None:
        recount = settings.workers != self.settings.workers or settings.is_swapped
        self.settings = _with_health(settings, self._launch)
        for lifecycle in self._lifecycles.values():
            self._dispatcher.set_slots(lifecycle.worker, self._slots())
        if recount:
            self.scaled_to = None
            self._scale_as_set()

    def scale(self, count: int) -> None:
        if self.settings.is_swapped:
            raise SetupError(
                f"pool {self._dispatcher.name} gains and loses copies by itself; "
                "change its min_workers or max_workers"
            )
        check_even(self.settings, [count])
        self.scaled_to = count
        self._reconcile(count)

    def resize(self, count: int) -> None:
        self.scaled_to = max(count, 1)  # A reload must try its new command.
        self._reconcile(count)

    def _scale_as_set(self) -> None:
        """Even a pool that may have none starts with a worker, so that a bad command shows."""
        fewest, most = self.settings.bounds(self.usual_size)
        count = self.scaled_to
        if count is None:
            count = max(fewest, min(self.settings.workers or self.usual_size, most))
        self._reconcile(count)

    def _reconcile(self, count: int) -> None:
        self._wanted = count
        while len(self.workers) < count and (lifecycle := self._reusable()):
            lifecycle.stay()
        # A worker that is exiting still has its GPU and its index, so its successor waits for it.
        for index in self._vacancies()[: max(count - len(self.workers) - self._exiting(), 0)]:
            if lifecycle := self._lifecycles.get(self._names.worker(index)):
                lifecycle.stay()
            else:
                self._add(index)
        while len(self.workers) > count:
            self._lifecycles[self._least_needed().name].leave(self._context.drain_timeout)

    def _places(self) -> int:
        drains = self._dispatcher.drains
        drains.places = max(drains.places, self._wanted, self.settings.bounds(self.usual_size)[1])
        return drains.places

    def _vacancies(self) -> list[int]:
        """Free indexes, best first. A drained place is filled before the pool gets a new one."""
        names, places, drained = self._names, self._places(), self._dispatcher.drains.by_place
        taken = {n for n, e in self._lifecycles.items() if not (e.can_stay and e.worker.is_drained)}
        free = (i for i in range(places + len(taken)) if names.worker(i) not in taken)
        return sorted(free, key=lambda index: (index >= places, names.place(index) in drained))

    def _exiting(self) -> int:
        return sum(each.worker.leaving and not each.can_stay for each in self._lifecycles.values())

    def _reusable(self) -> WorkerLifecycle | None:
        """A worker that is finishing its work, unless a new one would get less used cards."""
        leaving = [e for e in self._lifecycles.values() if e.can_stay and not e.worker.is_drained]
        use = self._gpu_use()
        best = use.crowding(use.least_used())
        return next((each for each in leaving if use.crowding(each.worker.gpus) <= best), None)

    def _least_needed(self) -> LiveWorker:
        """A worker that is drained or cannot start, or else the least busy on the fullest cards."""
        use, failing = self._gpu_use(), self._start_up.failing
        return max(
            reversed(busiest_first(self.workers)),
            key=lambda worker: (worker.is_drained or worker in failing, use.crowding(worker.gpus)),
        )

    def _gpu_use(self, leaving_out: LiveWorker | None = None) -> GpuUse:
        holders = {w: pool for w, pool in self._context.gpu_holders.items() if w is not leaving_out}
        return GpuUse(self.settings, holders, self._dispatcher, set(self.workers))

    def _deal_gpus(self, worker: LiveWorker) -> None:
        if (cards := self.settings.gpus) and not self.settings.is_swapped:
            kept = self._dispatcher.drains.by_place.get(worker.place, Drain()).gpus
            fits = len(kept) == self.settings.gpus_per_worker and set(kept) <= set(cards)
            worker.gpus = kept if fits else self._gpu_use(worker).least_used(worker.gpus)
            self._context.gpu_holders[worker] = self._dispatcher

    def _add(self, index: int) -> None:
        worker = LiveWorker(self._names.worker(index), Address(), self._slots())
        worker.place = self._names.place(index)
        worker.origin = origin_of(self._launch, self.settings)
        worker.is_a_replica = not self._launch.names("{index}")
        self._deal_gpus(worker)
        spec = partial(self._process_spec, worker, index)
        supervisor = Supervisor(
            worker, spec, self._dispatcher, lambda: self.settings, self._context
        )
        if self.settings.is_swapped:
            assert self._context.on_demand is not None
            self._manage(worker, self._context.on_demand(supervisor))
        else:
            self._manage(worker, supervisor.run(partial(self._note_failed_start, worker)))
        self._dispatcher.set_capacity(worker, self._resources())

    @asynccontextmanager
    async def _process_spec(self, worker: LiveWorker, index: int) -> AsyncIterator[ProcessSpec]:
        launch, addresses = self._launch, self._context.addresses
        # Each process has a new address, so that nothing meant for the old one reaches it.
        worker.address, worker.grpc_address = taken = addresses.take_for(launch)
        try:
            yield ProcessSpec(
                launch.command_for(index, *taken),
                self._env_for(worker, index),
                self.settings.directory,
                HealthWatch(worker, self._dispatcher, lambda: self.settings, self._inspect),
            )
        finally:
            addresses.give_back(*taken)

    async def _inspect(self, worker: LiveWorker, asker: Asker) -> bool:
        return True

    def _env_for(self, worker: LiveWorker, index: int) -> dict[str, str]:
        self._deal_gpus(worker)  # Other workers may have come or gone since the last deal.
        env = base_env(self._launch.env | self.settings.env, self._context.secret_variables)
        if (key := self.settings.worker_key) is not None:
            env = variables_with(key.get_secret_value()) | env
        env[INDEX_VARIABLE] = str(index)
        if worker.address.port:
            env["PORT"] = str(worker.address.port)
            for name in self.settings.env if self.settings.is_swapped else ():
                env[name] = env[name].replace("{port}", str(worker.address.port))
        if worker.gpus or (self.settings.is_swapped and "gpus" in self.settings.model_fields_set):
            env[VISIBLE_DEVICES] = ",".join(worker.gpus)
        if worker.gpus and self.settings.is_swapped:  # Its number must mean the card that is read.
            env.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        return env

    def _remove(self, lifecycle: WorkerLifecycle) -> None:
        super()._remove(lifecycle)
        self._context.gpu_holders.pop(lifecycle.worker, None)
        self._start_up.failures.pop(lifecycle.worker, None)
        if not lifecycle.task.cancelled():
            error = lifecycle.task.exception()
            self._failure = self._failure or error
            if not isinstance(error, SetupError):
                log.error("internal error", exc_info=error)
        elif len(self.workers) < self._wanted and not self._is_ending:
            self._reconcile(self._wanted)

    def _replaced(self) -> int:
        own = set(self.workers)
        others = (worker for worker in self._dispatcher.workers if worker not in own)
        return sum(each.ready and not each.leaving for each in others) if self._standing_by else 0

    def _note_failed_start(self, worker: LiveWorker, failure: DidNotStart) -> None:
        self._start_up.failures[worker] = failure
        self._dispatcher.note_change()
        if self._starting and (self._failure or self._start_up.fails_with(failure)):
            self._failure = self._failure or failure
            raise failure

    def _slots(self) -> Slots:
        given = self.settings.slots
        return Slots(given, "from --slots") if given else self._capacity.slots

    def _resources(self) -> dict[str, int]:
        """Calls that wait through a reload may claim what only the old workers' methods had."""
        held = (name for worker in self._dispatcher.workers for name in worker.capacity)
        former = {name: UNLIMITED for name in held if name.startswith(BATCH_OF)}
        return {**former, **self._capacity.resources}


def _with_health(settings: PoolSettings, launch: Launch) -> PoolSettings:
    if settings.health == "auto" and launch.health is not None:
        return settings.model_copy(update={"health": launch.health})
    return settings
