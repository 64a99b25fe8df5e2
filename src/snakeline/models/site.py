"""What placement does on one worker: move its models, and read what it really holds."""

import asyncio
from collections import Counter
from contextlib import suppress
from time import monotonic

from snakeline.core.model import UNKNOWN_MODEL, Model
from snakeline.core.placement.books import State
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import AUTO_SLOTS, PLENTY, LiveWorker
from snakeline.dispatch.steward import Steward
from snakeline.models.repository import Declined, Repository
from snakeline.settings.values import is_model_name
from snakeline.wire.ask import Asker

# Listing a large repository keeps a server busy, so this is not done at every probe.
SURVEY_INTERVAL = 30.0
INDEX_TIMEOUT = 30.0
_IN_FLUX = ("LOADING", "UNLOADING", "UNKNOWN")  # The last is MLServer's word for loading.


class Site:
    def __init__(self, worker: LiveWorker, dispatcher: Dispatcher, steward: Steward) -> None:
        self._worker = worker
        self._dispatcher = dispatcher
        self._steward = steward
        self._surveying = asyncio.Lock()
        self._next_survey = 0.0
        self._shows_configs: bool | None = None  # Triton does. None until a model has loaded.

    @property
    def _repository(self) -> Repository:
        return Repository(self._worker)

    async def names(self) -> list[str]:
        index = await self._repository.index(self._asker(), only_ready=False)
        return [name for name, _ in index if is_model_name(name)]

    async def load(self, name: str) -> int:
        """Return the new copy's slots. The caller sets the time limit."""
        await self._repository.load(self._asker(None), name)
        return await self._slots_of(name, 1)

    async def unload(self, names: list[str]) -> None:
        """Return only once their memory is free. The caller sets the time limit."""
        for name in names:
            await self._repository.unload(self._asker(None), name)
        pause = 0.01
        while self._shows_configs is not False:  # The others unload before they answer.
            index = await self._repository.index(self._asker(), only_ready=False)
            if not any(name in names and state in ("READY", *_IN_FLUX) for name, state in index):
                return
            await asyncio.sleep(pause := min(pause * 1.5, 1.0))

    async def survey(self, afresh: bool) -> None:
        placement, worker = self._steward.placement, self._worker
        async with self._surveying:
            shelf = placement.shelves.of.get(worker)
            if shelf is None:
                return
            is_unsettled = any(copy.state is State.UNSETTLED for copy in shelf.copies.values())
            in_doubt = is_unsettled or bool(shelf.doubts)
            if not (afresh or in_doubt or monotonic() >= self._next_survey):
                return
            placement.begin_survey(worker)
            index = await self._repository.index(self._asker(), not (afresh or in_doubt))
            index = [(name, state) for name, state in index if is_model_name(name)]
            found: dict[str, int | None] = {n: None for n, state in index if state in _IN_FLUX}
            for name, versions in Counter(n for n, state in index if state == "READY").items():
                found[name] = await self._slots_of(name, versions)
            self._next_survey = monotonic() + SURVEY_INTERVAL
            if worker in placement.shelves.of:
                if afresh:
                    placement.add_names(name for name, _ in index)
                placement.surveyed(worker, found, monotonic())
                self._dispatcher.settle()

    async def has(self, name: str) -> bool:
        return await self._repository.is_ready(self._asker(), name)

    async def _slots_of(self, name: str, versions: int) -> int:
        model: Model = UNKNOWN_MODEL
        if self._shows_configs is not False:
            with suppress(OSError, Declined):  # The model serves all the same.
                model = await self._repository.config(self._asker(), name, versions)
                if model.configured or await self.has(name):  # Else it has only just gone.
                    self._shows_configs = self._shows_configs or model.configured
        if model.configured:
            self._dispatcher.models[name] = model
        if self._worker.given_slots.number is None:
            return model.slots or AUTO_SLOTS
        # The user's number stands for all models, except that sequences must not wait inside one.
        return (model.slots if model.sequence_idle else None) or PLENTY

    def _asker(self, timeout: float | None = INDEX_TIMEOUT) -> Asker:
        settings = self._steward.settings
        return Asker(timeout or 2 * settings.load_timeout, settings.worker_ca)
