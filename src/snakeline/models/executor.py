"""Carry out one pool's placement commands on its workers."""

import asyncio
from time import monotonic
from typing import cast

from snakeline.core.placement.records import Load
from snakeline.core.placement.story import why
from snakeline.core.reasons import Ending
from snakeline.core.record import LOAD, UNLOAD, Record
from snakeline.core.state import Lease
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.dispatch.model_manager import ModelManager
from snakeline.log import log
from snakeline.models.loader import RepositoryLoader
from snakeline.models.repository import Declined
from snakeline.settings.units import show_duration
from snakeline.tasks import BackgroundTasks
from snakeline.wire.descriptors import SHORTAGES
from snakeline.wire.dial import cause_of
from snakeline.wire.time_limit import time_limit

PAUSE_WHEN_SHORT_OF_SOCKETS = 0.5


class LoadExecutor:
    def __init__(self, dispatcher: Dispatcher, model_manager: ModelManager) -> None:
        self._dispatcher = dispatcher
        self._manager = model_manager
        self._placement = model_manager.placement
        self._tasks = BackgroundTasks()

    def start(self, lease: Lease, worker: LiveWorker) -> None:
        load = cast(Load, lease.ticket)
        method, name = (
            (LOAD, load.copy.model.name) if load.copy else (UNLOAD, load.evictions[0].model)
        )
        record = load.record = Record(b"load-%d" % load.number, method, name, load.started)
        record.need, record.remark = load.need, why(load)
        load.owner = _RunningLoad(self._tasks.spawn(self._move(load, worker)))

    def refuse(self, ending: Ending) -> None: ...

    def abandon(self) -> None: ...

    def read_names(self) -> None:
        self._tasks.spawn(self._read_names())

    def survey_again(self, worker: LiveWorker) -> None:
        self._placement.inventory.of[worker].doubts += 1
        if worker.ready:
            self._tasks.spawn(self.survey(worker, afresh=False))

    def close(self) -> None:
        self._tasks.cancel()

    async def survey(self, worker: LiveWorker, afresh: bool) -> str:
        try:
            await self._loader(worker).survey(afresh)
        except (OSError, Declined) as error:
            return f"placement cannot read its model index at /v2/repository/index: {_words(error)}"
        return ""

    async def has_lost(self, worker: LiveWorker, name: str) -> bool:
        try:
            if await self._loader(worker).has(name):
                return False
        except OSError:
            return False
        await self.survey(worker, afresh=True)
        model = self._placement.models.get(name)
        return model is None or model.copies.get(worker) not in model.serving

    async def _move(self, load: Load, worker: LiveWorker) -> None:
        loader, placement = self._loader(worker), self._placement
        limit = self._manager.settings.load_timeout
        victims = [copy.model.name for copy in load.victims]
        try:
            if victims:
                async with time_limit(limit):
                    await loader.unload(victims)
                placement.unloaded(load, monotonic())
                self._dispatcher.settle()
            if load.copy is not None:
                async with time_limit(limit):
                    slots = await loader.load(load.copy.model.name)
                if placement.ensembles.parts_of(load.copy.model.name):
                    load.device.doubts += 1  # Its parts have been loaded too, and take room.
                    await self.survey(worker, afresh=False)
                placement.loaded(load, slots, monotonic())
            log.info(
                "%s in %.2fs: %s", _title(load, "loaded"), load.ended - load.started, why(load)
            )
        except TimeoutError:
            self._fail(load, f"no answer in {show_duration(limit)} (--load-timeout)", unsure=True)
        except Declined as declined:
            self.survey_again(worker)  # An ensemble that fails leaves the parts that did load.
            self._fail(load, str(declined), unsure=not declined.answered)
        except OSError as error:
            if error.errno in SHORTAGES:
                await asyncio.sleep(PAUSE_WHEN_SHORT_OF_SOCKETS)
            else:
                self._dispatcher.mark_down(worker, f"cannot connect: {cause_of(error)}")
            placement.load_failed(load, None, monotonic())
        load.owner = None
        self._dispatcher.settle()

    def _fail(self, load: Load, words: str, unsure: bool) -> None:
        if load.victims:
            words = f"{load.victims[0].model.name!r} could not be unloaded: {words}"
        log.warning("%s: %s", _title(load, "could not load"), words)
        self._placement.load_failed(load, words, monotonic(), unsure)

    async def _read_names(self) -> None:
        await self._dispatcher.until(self._dispatcher.least_busy)
        worker = self._dispatcher.least_busy()
        assert worker is not None
        began, names = monotonic(), None
        try:
            names = await self._loader(worker).names()
        except (OSError, Declined) as error:
            log.warning("cannot read %s's model index: %s", worker.name, _words(error))
        self._placement.set_names(names, monotonic() - began, monotonic())
        self._dispatcher.settle()

    def _loader(self, worker: LiveWorker) -> RepositoryLoader:
        if worker.loader is None:
            worker.loader = RepositoryLoader(worker, self._dispatcher, self._manager)
        return cast(RepositoryLoader, worker.loader)


class _RunningLoad:
    """The owner of a load's ticket while that runs."""

    def __init__(self, task: asyncio.Task[None]) -> None:
        self._task = task

    def start(self, lease: Lease, worker: LiveWorker) -> None: ...

    def refuse(self, ending: Ending) -> None: ...

    def abandon(self) -> None:
        self._task.cancel()


def _title(load: Load, verb: str) -> str:
    worker = load.device.worker.name
    if load.copy is None:
        return f"{worker} {verb.replace('load', 'unload')} {load.evictions[0].model!r}"
    return f"{worker} {verb} {load.copy.model.name!r}"


def _words(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it gave no answer"
    return cause_of(error) if isinstance(error, OSError) else str(error)
