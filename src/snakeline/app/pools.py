"""The set of pools, and its change from one file's settings to the next."""

import asyncio
import itertools
import logging
from collections.abc import Coroutine
from math import inf
from typing import Any

from snakeline.app.generation import Generation
from snakeline.app.shared import Shared
from snakeline.app.switchboard import Switchboard
from snakeline.app.waiting import all_or_first_error, first_of
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.proxy.routing import Destination
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings
from snakeline.workers.health import wait_until

log = logging.getLogger("snakeline")


class Pool:
    """Its queue outlasts any change of its workers."""

    def __init__(self, name: str, settings: PoolSettings, shared: Shared) -> None:
        self.dispatcher = Dispatcher(name, settings)
        self.generations: list[Generation] = []  # Starting, current and retiring.
        self._numbers = itertools.count(1)
        self._shared = shared
        self.current = self.new_generation(settings)

    def new_generation(self, settings: PoolSettings) -> Generation:
        generation = Generation(self.dispatcher, settings, next(self._numbers), self._shared)
        self.generations.append(generation)
        return generation

    def destination(self, **changes: object) -> Destination:
        current = self.current
        settings = current.settings.model_copy(update=changes)
        return self._shared.destination(self.dispatcher, settings, current.bypass, current.methods)


class Pools:
    def __init__(self, wanted: dict[str, PoolSettings], shared: Shared) -> None:
        self.routed = {name: Pool(name, settings, shared) for name, settings in wanted.items()}
        self._unrouted: dict[str, Pool] = {}  # On their way in or out.
        self._shared = shared
        self._endings: set[asyncio.Task[None]] = set()
        self._switchboard = Switchboard(shared)

    def public_destinations(self) -> list[Destination]:
        return [pool.destination() for pool in self.routed.values() if pool.current.settings.route]

    def dispatchers(self) -> list[Dispatcher]:
        found: dict[Dispatcher, None] = {}
        for pool in self._all():
            found[pool.dispatcher] = None
            for generation in pool.generations:
                found.update(dict.fromkeys(generation.fleets))
        return list(found)

    async def start(self) -> None:
        await self._switchboard.open_for(pool.current.settings for pool in self._all())
        self._connect(self.routed)
        await all_or_first_error([pool.current.start(standing_by=False) for pool in self._all()])
        self._connect(self.routed)

    async def prepare(
        self, wanted: dict[str, PoolSettings], superseded: asyncio.Event
    ) -> dict[str, Generation]:
        """Start the new workers that a change needs, without giving them work.

        If any cannot start, they are all stopped and nothing has changed.
        """
        for name, settings in wanted.items():
            self._check_free(name, settings)
        await self._switchboard.open_for(wanted.values())
        fresh: dict[str, tuple[Pool, Generation]] = {}
        for name, settings in wanted.items():
            if name not in self.routed:
                pool = self._unrouted[name] = Pool(name, settings, self._shared)
                fresh[name] = pool, pool.current
            elif not self.routed[name].current.suits(settings):
                pool = self.routed[name]
                fresh[name] = pool, pool.new_generation(settings)
                if settings.workers == pool.current.settings.workers:
                    fresh[name][1].scaled_to = pool.current.scaled_to
        # New workers may call a new pool as they warm up, and nobody else can reach it yet.
        self._connect(self.routed | {name: pool for name, (pool, _) in fresh.items()})
        try:
            starts = [new.start(name in self.routed) for name, (_, new) in fresh.items()]
            await first_of(all_or_first_error(starts), superseded.wait())
            if superseded.is_set():
                raise SetupError("a newer reload takes its place")
        except Exception:
            self._connect(self.routed)
            await asyncio.gather(*(self._end(pool, new) for pool, new in fresh.values()))
            raise
        return {name: generation for name, (_, generation) in fresh.items()}

    def commit(self, wanted: dict[str, PoolSettings], fresh: dict[str, Generation]) -> None:
        """Make the prepared change, in one step."""
        former = self.routed
        self.routed = {name: former.get(name) or self._unrouted.pop(name) for name in wanted}
        for name, pool in self.routed.items():
            old, pool.current = pool.current, fresh.get(name, pool.current)
            if old is not pool.current:
                if old.fleet is not None:
                    old.fleet.retire()
                self._in_background(self._end(pool, old))
            pool.dispatcher.configure(wanted[name])
            pool.current.configure(wanted[name])
        for name, pool in former.items():
            if name not in wanted:
                self._unrouted[name] = pool
                self._in_background(self._end_after_queue(pool))
        self._connect(self.routed)

    def scale(self, dispatcher: Dispatcher, count: int) -> None:
        for pool in self.routed.values():
            if fleet := pool.current.fleets.get(dispatcher):
                fleet.scale(count)
                if fleet is pool.current.fleet:
                    pool.current.scaled_to = count
                return
        raise SetupError(f"pool {dispatcher.name} is starting or leaving; try again later")

    async def stop(self) -> None:
        for task in self._endings:
            task.cancel()
        await asyncio.gather(*(each.stop() for pool in self._all() for each in pool.generations))
        self._switchboard.close()

    def kill(self) -> None:
        for pool in self._all():
            for generation in pool.generations:
                generation.kill()

    def _all(self) -> list[Pool]:
        return [*self.routed.values(), *self._unrouted.values()]

    def _connect(self, pools: dict[str, Pool]) -> None:
        self._switchboard.connect(
            pool.destination(route=f"/{name}", strip_route=True, host=None)
            for name, pool in pools.items()
        )

    def _check_free(self, name: str, settings: PoolSettings) -> None:
        """Refuse a change that would count a worker's slots twice while its work goes on."""
        pool = self.routed.get(name)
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
        dispatcher = pool.dispatcher
        await wait_until(
            lambda: not (dispatcher.scheduler.waiting or any(w.leases for w in dispatcher.workers)),
            inf,
        )
        await self._end(pool, pool.current)
        log.info("pool %s has finished its work and is gone", dispatcher.name)

    async def _end(self, pool: Pool, generation: Generation) -> None:
        await generation.retire()
        pool.generations.remove(generation)
        if not pool.generations:
            pool.dispatcher.shut_down()  # Other pools may have called one that never started.
            del self._unrouted[pool.dispatcher.name]

    def _in_background(self, ending: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(ending)
        self._endings.add(task)
        task.add_done_callback(self._endings.discard)
