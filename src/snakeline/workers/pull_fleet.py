"""Workers that ask for their jobs: RunPod handlers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, nullcontext
from pathlib import Path

from snakeline.dispatch.live_worker import LiveWorker, Slots, pull_slots
from snakeline.log import log
from snakeline.settings.address import Address
from snakeline.settings.schema import PoolSettings
from snakeline.workers.fleet import Fleet
from snakeline.workers.private_directory import PrivateDirectory
from snakeline.workers.started_fleet import StartedFleet
from snakeline.workers.supervisor import ProcessSpec

_MOVING_FILES = asyncio.Lock()  # Two workers must not choose one name for their files.


class StartedPullFleet(StartedFleet):
    @asynccontextmanager
    async def _process_spec(self, worker: LiveWorker, index: int) -> AsyncIterator[ProcessSpec]:
        settings = self.settings
        real = self._launch.release.directory or Path.cwd()
        place = nullcontext(real) if settings.share_directory else self._private(real, worker.name)
        async with place as directory:
            assert self._context.open_session is not None
            with closing(self._context.open_session(self._dispatcher.name, worker)) as session:
                env = self._env_for(worker, index) | session.env | {"PWD": str(directory)}
                command = self._launch.command_for(index, Address(), None)
                yield ProcessSpec(command, env, directory, session)

    @asynccontextmanager
    async def _private(self, real: Path, owner: str) -> AsyncIterator[Path]:
        scratch = self._context.addresses.scratch()
        directory = await asyncio.to_thread(PrivateDirectory, real, scratch)
        try:
            yield directory.path
        finally:
            async with _MOVING_FILES:
                for remark in await asyncio.to_thread(directory.merge_back, owner):
                    log.warning("%s", remark)

    def _slots(self) -> Slots:
        return pull_slots(self.settings)


class RemotePullFleet(Fleet):
    """Its workers join the pool by asking, so there is nothing to start or to list."""

    async def started(self) -> None: ...

    def configure(self, settings: PoolSettings) -> None:
        self.settings = settings
        for worker in self._dispatcher.workers:
            self._dispatcher.set_slots(worker, pull_slots(settings))
