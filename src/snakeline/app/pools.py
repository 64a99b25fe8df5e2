"""The set of pools, and its change from one file's settings to the next."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from snakeline.app.generation import Generation
from snakeline.app.pool import Pool
from snakeline.app.shared import Shared
from snakeline.app.switchboard import Switchboard
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.log import log
from snakeline.proxy import reading
from snakeline.proxy.routing import Destination
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import ModelSettings, PoolSettings, Settings
from snakeline.tasks import BackgroundTasks, all_or_first_error, first_of

if TYPE_CHECKING:
    from snakeline.app.job_service import JobService


class Pools:
    def __init__(
        self, settings: Settings, shared: Shared, replace_servers: Callable[[str], Awaitable[None]]
    ) -> None:
        """`replace_servers` reloads one swapped model, which takes a new generation of its pool."""
        self._shared = shared
        self._replace_servers = replace_servers
        self._open_host(settings)
        self.routed = {name: Pool(name, each, shared) for name, each in settings.pools.items()}
        self._unrouted: dict[str, Pool] = {}  # These are on their way in or out.
        self.jobs: JobService | None = None  # It opens when a pool first takes jobs.
        self._endings = BackgroundTasks()
        self._switchboard = Switchboard(shared)

    def public_destinations(self) -> list[Destination]:
        destinations = (pool.destination() for pool in self.routed.values())
        return [each for each in destinations if each.settings.route and not each.settings.pull]

    def dispatchers(self) -> list[Dispatcher]:
        found = []
        for pool in self._all():
            found.append(pool.dispatcher)
            found += [inner.dispatcher for each in pool.generations for inner in each.inner_pools]
        return found

    async def open_jobs(self) -> None:
        """Open the job queue of each pool that has begun to take jobs."""
        for pool in self._all():
            if pool.current.settings.takes_jobs and pool.dispatcher.backlog is None:
                if self.jobs is None:
                    from snakeline.app.job_service import JobService  # Only its users pay for it.

                    self.jobs = await JobService.open(self._shared)
                await self.jobs.add(pool.destination())
        if self.jobs is not None:
            self.jobs.job_queues.start_upkeep()

    async def start(self) -> None:
        await self._switchboard.open_for(pool.current.settings for pool in self._all())
        self._connect(self.routed)
        for pool in self._all():
            pool.configure_scaling()
            _begin_placement(pool)
        await all_or_first_error([pool.current.start() for pool in self._all()])
        self._connect(self.routed)

    async def prepare(
        self, whole: Settings, superseded: asyncio.Event, afresh: str = ""
    ) -> dict[Pool, Generation]:
        """Start the new workers that a change needs, without giving them work.

        If any cannot start, they are all stopped and nothing has changed. The pool that is named
        `afresh` gets new workers even if its settings are the same.
        """
        wanted = whole.pools
        for name, settings in wanted.items():
            self._check_free(name, settings)
        self._open_host(whole)
        await self._switchboard.open_for(wanted.values())
        fresh: dict[Pool, Generation] = {}
        for name, settings in wanted.items():
            if name not in self.routed:
                pool = self._unrouted[name] = Pool(name, settings, self._shared)
                fresh[pool] = pool.current
            elif not (pool := self.routed[name]).current.suits(settings) or name == afresh:
                fresh[pool] = pool.new_generation(settings)
                if (fleet := pool.current.fleet) and settings.workers == fleet.settings.workers:
                    fresh[pool].scaled_to = fleet.scaled_to
        # New workers may call a new pool as they warm up, and nobody else can reach it yet.
        self._connect(self.routed | {pool.dispatcher.name: pool for pool in fresh})
        try:
            await self.open_jobs()
            starts = [new.start(must_overlap=bool(afresh)) for new in fresh.values()]
            await first_of(all_or_first_error(starts), superseded.wait())
            if superseded.is_set():
                raise SetupError("a newer reload takes its place")
        except Exception:
            self._connect(self.routed)
            await asyncio.gather(*(self._end(pool, new) for pool, new in fresh.items()))
            for pool in fresh.keys() & self.routed.values():
                pool.current.describe_model()
            raise
        return fresh

    def commit(self, whole: Settings, fresh: dict[Pool, Generation]) -> None:
        """Make the prepared change, in one step."""
        wanted, former = whole.pools, self.routed
        self.routed = {name: former.get(name) or self._unrouted.pop(name) for name in wanted}
        for name, pool in self.routed.items():
            old, pool.current = pool.current, fresh.get(pool, pool.current)
            loaded = _models_loaded_in(pool) if old is not pool.current else []
            if old is not pool.current:
                if old.fleet is not None:
                    old.fleet.retire()
                self._endings.spawn(self._end(pool, old))
            pool.dispatcher.configure(wanted[name])
            if name not in former:
                _begin_placement(pool)
            pool.current.configure(wanted[name])
            if loaded and pool.dispatcher.model_manager is not None:
                pool.dispatcher.model_manager.load_again(loaded)
            pool.configure_scaling()
        for name, pool in former.items():
            if name not in wanted:
                self._unrouted[name] = pool
                self._endings.spawn(self._end_after_queue(pool))
        if self._shared.host is not None:
            self._shared.host.configure(whole)
        self._connect(self.routed)

    def scale(self, dispatcher: Dispatcher, count: int) -> None:
        for pool in self.routed.values():
            if dispatcher is pool.dispatcher:
                return pool.scale_by_hand(count)
            if fleet := pool.current.fleets.get(dispatcher):
                return fleet.scale(count)
        raise SetupError(f"pool {dispatcher.name} is starting or leaving; try again later")

    def stop_scaling(self) -> None:
        for pool in self._all():
            pool.stop_scaling()

    async def stop(self) -> None:
        self._endings.cancel()
        await asyncio.gather(*(each.stop() for pool in self._all() for each in pool.generations))
        self._switchboard.close()
        if self._shared.host is not None:
            await self._shared.host.close()

    def kill(self) -> None:
        for generation in (each for pool in self._all() for each in pool.generations):
            for fleet in generation.fleets.values():
                fleet.kill()

    def _open_host(self, settings: Settings) -> None:
        shared = self._shared
        models = [each for each in settings.pools.values() if isinstance(each, ModelSettings)]
        if models and shared.host is None:
            from snakeline.swap.host import Host  # Only its users pay for it.

            shared.host = Host(settings)
            shared.host.manager.replace_servers = self._replace_servers
            shared.context.on_demand = shared.host.run_on_demand
        if shared.host is not None:
            shared.host.check(models, settings.server.device_memory)

    def _all(self) -> list[Pool]:
        return [*self.routed.values(), *self._unrouted.values()]

    def _connect(self, pools: dict[str, Pool]) -> None:
        self._switchboard.connect(
            pool.destination(route=f"/{name}", strip_route=True, host=None)
            for name, pool in pools.items()
            if not pool.current.settings.pull
        )
        if jobs := self.jobs:
            for name in pools.keys() & jobs.queues.keys():
                jobs.queues[name].configure(pools[name].destination(), self._shared.access_log())

    def _check_free(self, name: str, settings: PoolSettings) -> None:
        """Refuse a change that would count a worker's slots twice while its work goes on."""
        pool = self.routed.get(name)
        if pool and _job_mode(pool.current.settings) != _job_mode(settings):
            raise SetupError(f"jobs and pull cannot change for pool {name}; restart instead")
        if pool and _placement_of(pool.current.settings) != _placement_of(settings):
            raise SetupError(
                f"placement cannot be turned on or off for pool {name}; restart instead"
            )
        relisted = pool and settings.proxy and not pool.current.suits(settings)
        if name in self._unrouted or (
            pool and relisted and any(each.settings.proxy for each in pool.generations)
        ):
            raise SetupError(f"pool {name} is still finishing earlier work; reload again later")
        listed = {each.address.name for each in settings.proxy or ()}
        for other in self._all():
            for worker in other.dispatcher.workers:
                if other is not pool and worker.leases and worker.name in listed:
                    raise SetupError(
                        f"worker {worker.name} is busy in pool {other.dispatcher.name}; "
                        "drain it, and then reload"
                    )

    async def _end_after_queue(self, pool: Pool) -> None:
        # Work that is running may yet return to the queue, to be retried.
        dispatcher, jobs = pool.dispatcher, self.jobs
        if jobs and dispatcher.name in jobs.queues:
            jobs.queues[dispatcher.name].stop_feeding()
        await dispatcher.until(lambda: not reading.is_under_way(dispatcher))
        queue, workers = dispatcher.scheduler.queue, dispatcher.workers
        await dispatcher.until(lambda: not (queue.length or any(w.has_work_here for w in workers)))
        pool.stop_scaling()
        await self._end(pool, pool.current)
        log.info("pool %s has finished its work and is gone", dispatcher.name)

    async def _end(self, pool: Pool, generation: Generation) -> None:
        await generation.retire()
        pool.generations.remove(generation)
        if not pool.generations:
            if (jobs := self.jobs) and pool.dispatcher.name in jobs.queues:
                await jobs.job_queues.remove(pool.dispatcher.name)
            pool.dispatcher.shut_down()  # Other pools may have called one that never started.
            if self._shared.host is not None:
                self._shared.host.remove(pool.dispatcher)
            del self._unrouted[pool.dispatcher.name]


def _begin_placement(pool: Pool) -> None:
    if pool.dispatcher.model_manager is not None and pool.current.settings.places_models:
        pool.dispatcher.model_manager.begin()


def _models_loaded_in(pool: Pool) -> list[str]:
    manager, own = pool.dispatcher.model_manager, pool.dispatcher.catalog.own_model
    return [name for name in manager.loaded_names() if own in ("", name)] if manager else []


def _placement_of(settings: PoolSettings) -> tuple[bool, bool, str]:
    name = settings.name if isinstance(settings, ModelSettings) else ""
    return settings.places_models, settings.is_swapped, name


def _job_mode(settings: PoolSettings) -> tuple[bool, ...]:
    return settings.takes_jobs, settings.pull, settings.pull and settings.starts_workers
