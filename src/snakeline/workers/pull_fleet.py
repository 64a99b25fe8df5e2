"""Workers that ask for their jobs: RunPod handlers."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Protocol

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker, Slots, pull_slots
from snakeline.settings.address import Address
from snakeline.settings.schema import PoolSettings
from snakeline.workers.context import ProcessContext
from snakeline.workers.fleet import Fleet
from snakeline.workers.launch import Launch
from snakeline.workers.private_directory import PrivateDirectory
from snakeline.workers.started_fleet import Names, StartedFleet
from snakeline.workers.supervisor import ProcessSpec, Watch

log = logging.getLogger("snakeline")


class Enrolment(Watch, Protocol):
    """One process's standing with the routes at which it asks."""

    env: dict[str, str]

    def close(self) -> None:
        """The process has ended."""


Enrol = Callable[[LiveWorker], Enrolment]


class StartedPullFleet(StartedFleet):
    def __init__(
        self,
        dispatcher: Dispatcher,
        settings: PoolSettings,
        context: ProcessContext,
        launch: Launch,
        names: Names,
        enrol: Enrol,
    ) -> None:
        super().__init__(dispatcher, settings, context, launch, names)
        self._enrol = enrol
        self._moving_files = asyncio.Lock()  # So that two workers cannot choose one name.

    @asynccontextmanager
    async def _process_spec(self, worker: LiveWorker, index: int) -> AsyncIterator[ProcessSpec]:
        settings, launch = self.settings, self._launch
        real = settings.directory or Path.cwd()
        place = nullcontext(real) if settings.share_directory else self._private(real, worker.name)
        async with place as directory:
            enrolment = self._enrol(worker)
            env = self._env_for(worker, index) | enrolment.env
            try:
                command = launch.command_for(index, Address(), None)
                yield ProcessSpec(command, env | {"PWD": str(directory)}, directory, enrolment)
            finally:
                enrolment.close()

    @asynccontextmanager
    async def _private(self, real: Path, owner: str) -> AsyncIterator[Path]:
        directory = await asyncio.to_thread(
            PrivateDirectory, real, self._context.addresses.scratch()
        )
        try:
            yield directory.path
        finally:
            async with self._moving_files:
                for remark in await asyncio.to_thread(directory.dissolve, owner):
                    log.warning("%s", remark)

    def _slots(self) -> Slots:
        return pull_slots(self.settings)


class RemotePullFleet(Fleet):
    """They join the pool by asking, so there is nothing to start or to list."""

    def start(self, standing_by: bool) -> None: ...

    async def started(self) -> None: ...

    def configure(self, settings: PoolSettings) -> None:
        self.settings = settings
        for worker in self._dispatcher.workers:
            self._dispatcher.set_slots(worker, pull_slots(settings))
