"""What callers and operators may ask of a pool's models: aliases, loads, unloads and pins."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Coroutine
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from snakeline.core.model import Model, placed
from snakeline.core.placement.placement import Placement
from snakeline.core.placement.records import Load
from snakeline.core.placement.rules import Rules
from snakeline.core.record import AWAIT, Record
from snakeline.core.ticket import NO_SLOT, Ending, Lease, Result, Ticket
from snakeline.dispatch.group import Order
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.settings.schema import PoolSettings
from snakeline.settings.units import show_duration, show_size
from snakeline.tasks import BackgroundTasks

if TYPE_CHECKING:
    from snakeline.dispatch.dispatcher import Dispatcher

log = logging.getLogger("snakeline")

MOST_ALIASES = 100_000


class Executor(Protocol):
    """Talks to the workers about their models."""

    def carry_out(self, load: Load, worker: LiveWorker) -> None: ...

    def read_names(self) -> None: ...

    def survey_again(self, worker: LiveWorker) -> None:
        """It is given no load until it has said what it holds."""

    def close(self) -> None: ...

    async def survey(self, worker: LiveWorker, afresh: bool) -> str:
        """Correct the books, if it is time to. Return what went wrong, if anything."""

    async def has_lost(self, worker: LiveWorker, name: str) -> bool:
        """Whether the model has gone from the worker, in which case the books are corrected."""


class ModelRefused(Exception):
    def __init__(self, ending: Ending, detail: str) -> None:
        super().__init__(detail)
        self.ending = ending


class ModelManager:
    executor: Executor  # Given before the first worker joins.

    def __init__(self, dispatcher: Dispatcher, settings: PoolSettings) -> None:
        scheduler = dispatcher.scheduler
        self.placement = scheduler.placement = Placement(scheduler, _rules(settings), monotonic())
        self.settings = settings
        self.aliases = dict(settings.alias)
        self.moving: dict[str, str] = {}  # Aliases, and the models that are being loaded for them.
        self._dispatcher = dispatcher
        self._tasks = BackgroundTasks()

    def begin(self) -> None:
        self._follow(self.settings.model_copy(update={"pin": (), "preload": ()}), self.settings)

    def configure(self, settings: PoolSettings) -> None:
        """What the operator has changed by hand stays, unless the file changes it too."""
        former, self.settings = self.settings, settings
        self.placement.configure(_rules(settings), monotonic())
        self._follow(former, settings)
        self._dispatcher.settle()

    def close(self) -> None:
        self.executor.close()
        self._tasks.cancel()

    def resolve(self, name: str) -> str:
        return self.aliases.get(name, name)

    async def exists(self, name: str) -> bool:
        placement = self.placement
        if name not in placement.names.known:
            placement.look_up(monotonic())
            self._dispatcher.settle()
            give_up = monotonic() + self.settings.health_timeout
            while placement.names.is_reading and monotonic() < give_up:
                await asyncio.sleep(0.01)
        return name in placement.names.known

    async def load(self, name: str, try_again: bool = False) -> None:
        """Return once a copy serves, or raise ModelRefused. `try_again` ends a back-off."""
        if (model := self.placement.models.get(name)) is not None:
            if model.serving:
                return
            if try_again and model.retry_at:
                self.placement.reset_backoff(model)
        errand = _Errand(self._dispatcher, name)
        try:
            self._dispatcher.submit(errand.ticket)
            if ending := await errand.done:
                raise ModelRefused(ending, self.explain(ending, name))
        finally:
            self._dispatcher.leave(errand.ticket)
            errand.ticket.owner = None

    def unload(self, name: str, with_parts: bool = False) -> bool:
        """Return False if it is pinned, or is a part of an ensemble that is."""
        is_allowed = self.placement.unload(name, monotonic(), with_parts)
        self._dispatcher.settle()
        return is_allowed

    def note_config(self, name: str, model: Model) -> None:
        self._dispatcher.models[name] = model
        self.placement.set_parts(name, model.parts)

    def pin(self, name: str, pinned: bool) -> None:
        self.placement.pin(name, pinned)
        self._dispatcher.order(Order.PIN, name, pinned)
        self._dispatcher.settle()

    async def move_alias(self, alias: str, name: str) -> bool:
        """It moves once the model has loaded. Return False if a later change took its place."""
        self.moving[alias] = name
        try:
            await self.load(name, try_again=True)
            if self.moving.get(alias) == name:
                self.aliases[alias] = name
                self._dispatcher.order(Order.ALIAS, alias, name)
                log.info("alias %r now leads to model %r", alias, name)
            return self.aliases.get(alias) == name
        finally:
            if self.moving.get(alias) == name:
                del self.moving[alias]

    def remove_alias(self, alias: str) -> bool:
        self.moving.pop(alias, None)
        if existed := self.aliases.pop(alias, None) is not None:
            self._dispatcher.order(Order.ALIAS, alias, False)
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
        """A few at a time, so that a request's load is never far back in the queue."""
        while not any(worker.in_service for worker in self._dispatcher.workers):
            await asyncio.sleep(0.05)
        while names:
            count = max(len(self._dispatcher.workers), 1)
            batch, names = names[:count], names[count:]
            await asyncio.gather(*(_logged(self.load(self.resolve(name))) for name in batch))


class _Errand:
    """The owner of a ticket that waits for a model, and then does nothing with it."""

    def __init__(self, dispatcher: Dispatcher, name: str) -> None:
        self.ticket = Ticket(
            self, placed(name, NO_SLOT), record=Record(b"", AWAIT, name, monotonic())
        )
        self.done: asyncio.Future[Ending | None] = asyncio.get_running_loop().create_future()
        self._dispatcher = dispatcher

    def start(self, lease: Lease, worker: LiveWorker) -> None:
        self._dispatcher.release(lease, Result.INCONCLUSIVE)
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


def _rules(settings: PoolSettings) -> Rules:
    return Rules(
        models_per_worker=settings.models_per_worker or float("inf"),
        memory=settings.model_memory or float("inf"),
        loads_per_worker=settings.loads_per_worker,
        swap_after=settings.swap_after,
        drop_copy_after=settings.drop_copy_after,
        stuck_timeout=settings.stuck_timeout,
        sizes=settings.model_size,
    )
