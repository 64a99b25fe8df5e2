"""What callers and operators may ask of a pool's models: aliases, loads, unloads and pins."""

import asyncio
from collections.abc import Coroutine
from time import monotonic
from typing import Any, Protocol

from snakeline.core.model import Model
from snakeline.core.need import NO_SLOT, Need
from snakeline.core.placement.placement import ReadIndex
from snakeline.core.placement.rules import Rules
from snakeline.core.reasons import Ending, Result
from snakeline.core.record import AWAIT, Record
from snakeline.core.state import Lease, Ticket
from snakeline.dispatch.catalog import Catalog
from snakeline.dispatch.driver import Driver, Owner
from snakeline.dispatch.group import Order
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.log import log
from snakeline.settings.schema import PoolSettings
from snakeline.settings.units import show_duration, show_size
from snakeline.tasks import BackgroundTasks

MOST_ALIASES = 100_000


class Executor(Owner, Protocol):
    """Talks to the workers about their models. It owns each load's ticket until that starts."""

    def read_names(self) -> None: ...

    def survey_again(self, worker: LiveWorker) -> None:
        """The worker is given no load until it has said what it holds."""

    def close(self) -> None: ...

    async def survey(self, worker: LiveWorker, afresh: bool) -> str:
        """Correct the records, if it is time to. Return what went wrong, if anything."""

    async def has_lost(self, worker: LiveWorker, name: str) -> bool:
        """Whether the model has gone from the worker, in which case the records are corrected."""


class ModelRefused(Exception):
    def __init__(self, ending: Ending, detail: str) -> None:
        super().__init__(detail)
        self.ending = ending


class ModelManager:
    executor: Executor

    def __init__(self, driver: Driver, catalog: Catalog, settings: PoolSettings) -> None:
        assert driver.scheduler.placement is not None
        self.placement = driver.scheduler.placement
        self.settings = settings
        self.catalog = catalog
        self.aliases = catalog.aliases = dict(settings.alias)
        self.moving: dict[str, str] = {}  # Aliases, and the models that are being loaded for them.
        self._driver = driver
        self._tasks = BackgroundTasks()

    def attach(self, executor: Executor) -> None:
        """Call this before the first worker joins."""
        self.executor = self.placement.binder.executor = executor
        self._driver.handlers[ReadIndex] = lambda _: executor.read_names()

    def begin(self) -> None:
        self._follow(self.settings.model_copy(update={"pin": (), "preload": ()}), self.settings)

    def configure(self, settings: PoolSettings) -> None:
        """What the operator has changed by hand stays, unless the file changes it too."""
        former, self.settings = self.settings, settings
        self.placement.configure(rules_of(settings), monotonic())
        self._follow(former, settings)
        self._driver.settle()

    def close(self) -> None:
        self.placement.is_closed = True
        self.executor.close()
        self._tasks.cancel()

    async def exists(self, name: str) -> bool:
        placement = self.placement
        if name not in placement.names.known:
            placement.look_up(monotonic())
            self._driver.settle()
            await self._driver.until(
                lambda: not placement.names.is_reading, self.settings.health_timeout
            )
        return name in placement.names.known

    async def load(self, name: str, try_again: bool = False) -> None:
        """Return once a copy serves, or raise ModelRefused. `try_again` ends a back-off."""
        if (model := self.placement.models.get(name)) is not None:
            if model.serving:
                return
            if try_again and model.retry_at:
                self.placement.reset_backoff(model)
        waiter = _LoadWaiter(self._driver, name, self.catalog.need_of(name, NO_SLOT))
        try:
            self._driver.submit(waiter.ticket)
            if ending := await waiter.done:
                raise ModelRefused(ending, self.explain(ending, name))
        finally:
            self._driver.leave(waiter.ticket)
            waiter.ticket.owner = None

    def unload(self, name: str, with_parts: bool = False) -> bool:
        """Return False if it is pinned, or is a part of an ensemble that is."""
        is_allowed = self.placement.unload(name, monotonic(), with_parts)
        self._driver.settle()
        return is_allowed

    def note_config(self, name: str, model: Model) -> None:
        self.catalog.models[name] = model
        self.placement.set_parts(name, model.parts)

    def pin(self, name: str, pinned: bool) -> None:
        self.placement.pin(name, pinned)
        self._driver.order(Order.PIN, name, pinned)
        self._driver.settle()

    async def move_alias(self, alias: str, name: str) -> bool:
        """The alias moves once the model has loaded. Return False if it was changed meanwhile."""
        self.moving[alias] = name
        try:
            await self.load(name, try_again=True)
            if self.moving.get(alias) == name:
                self.aliases[alias] = name
                self._driver.order(Order.ALIAS, alias, name)
                log.info("alias %r now leads to model %r", alias, name)
            return self.aliases.get(alias) == name
        finally:
            if self.moving.get(alias) == name:
                del self.moving[alias]

    def remove_alias(self, alias: str) -> bool:
        self.moving.pop(alias, None)
        if existed := self.aliases.pop(alias, None) is not None:
            self._driver.order(Order.ALIAS, alias, False)
        return existed

    def explain(self, ending: Ending, name: str) -> str:
        """Why a request for the model was refused."""
        shown, rules = repr(name), self.placement.rules
        model = self.placement.models.get(name)
        if ending is Ending.UNKNOWN_MODEL:
            return f"there is no model {shown} in the workers' repository"
        if ending is Ending.MODEL_TOO_LARGE:
            parts = self.placement.ensembles.parts_of(name)
            size = show_size(sum(map(rules.size_of, (name, *parts))))
            return (
                f"model {shown} takes {size}{' with its parts' * bool(parts)} (--model-size), "
                f"but a worker has only {show_size(int(rules.memory))} (--model-memory)"
            )
        if ending is Ending.LOAD_FAILED and model is not None:
            pause = max(model.retry_at - monotonic(), 0)
            when = f"in {pause:.0f}s" if pause else "once that load has ended"
            return f"model {shown} failed to load: {model.failure}; next try {when}"
        if ending in (Ending.MODEL_NOT_LOADED, Ending.NO_WORKER):
            cause = (
                "a load slot or unpinned room"
                if ending is Ending.MODEL_NOT_LOADED
                else "a ready worker"
            )
            cause = "time" if model is not None and model.coming else cause
            timeout = show_duration(self.settings.queue_timeout)
            return (
                f"model {shown} was not loaded in {timeout} (--queue-timeout), for lack of {cause}"
            )
        return f"model {shown} was not loaded: {ending.value.replace('_', ' ')}"

    def _follow(self, former: PoolSettings, settings: PoolSettings) -> None:
        pins_before, pins = ({s.alias.get(n, n) for n in s.pin} for s in (former, settings))
        for name in sorted(pins_before ^ pins):
            self.placement.pin(name, name in pins)
        for alias in former.alias.keys() - settings.alias.keys():
            self.remove_alias(alias)
        for alias, name in settings.alias.items() - former.alias.items():
            if alias in self.aliases:
                self._tasks.spawn(_logged(self.move_alias(alias, name)))
            else:
                self.aliases[alias] = name
        earlier = {*former.pin, *former.preload}
        if names := [each for each in (*settings.pin, *settings.preload) if each not in earlier]:
            self._tasks.spawn(self._preload(names))

    async def _preload(self, names: list[str]) -> None:
        """Load a few at a time, so that a request's load is never far back in the queue."""
        await self._driver.until(self._driver.least_busy)
        while names:
            count = max(len(self._driver.workers), 1)
            batch, names = names[:count], names[count:]
            await asyncio.gather(
                *(_logged(self.load(self.catalog.resolve(name))) for name in batch)
            )


class _LoadWaiter:
    """The owner of a ticket that waits for a model, and then does nothing with it."""

    def __init__(self, driver: Driver, name: str, need: Need) -> None:
        self.ticket = Ticket(self, need, record=Record(b"", AWAIT, name, monotonic()))
        self.done: asyncio.Future[Ending | None] = asyncio.get_running_loop().create_future()
        self._driver = driver

    def start(self, lease: Lease, worker: LiveWorker) -> None:
        self._driver.release(lease, Result.INCONCLUSIVE)
        self.refuse(None)

    def refuse(self, ending: Ending | None) -> None:
        if not self.done.done():
            self.done.set_result(ending)

    def abandon(self) -> None: ...


async def _logged(work: Coroutine[Any, Any, object]) -> None:
    try:
        await work
    except ModelRefused as refusal:
        log.warning("%s", refusal)


def rules_of(settings: PoolSettings) -> Rules:
    return Rules(
        models_per_worker=settings.models_per_worker or float("inf"),
        memory=settings.model_memory or float("inf"),
        loads_per_worker=settings.loads_per_worker,
        swap_after=settings.swap_after,
        drop_copy_after=settings.drop_copy_after,
        stuck_timeout=settings.stuck_timeout,
        sizes=settings.model_size,
    )
