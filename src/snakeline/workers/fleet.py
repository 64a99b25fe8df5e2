"""The workers that one source gives a pool: a list of addresses, or a command."""

import asyncio
import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from math import inf
from typing import Any

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.settings.address import Address, WorkerAddress
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings
from snakeline.workers.health import HealthWatch, wait_until
from snakeline.workers.launch import Launch, gpus_for
from snakeline.workers.member import Member
from snakeline.workers.supervisor import Site, Supervisor

log = logging.getLogger("snakeline")

# Too few slots are ruinous and too many cost little, since the least-loaded worker is chosen.
AUTO_SLOTS = 256
AUTO_SOURCE = "auto, least-loaded worker first"


class Fleet(ABC):
    def __init__(self, dispatcher: Dispatcher, settings: PoolSettings, site: Site) -> None:
        self.settings = settings
        self._dispatcher = dispatcher
        self._site = site
        self._members: dict[str, Member] = {}
        self._standing_by = False

    @property
    def workers(self) -> list[LiveWorker]:
        """Those that are not leaving."""
        return [member.worker for member in self._members.values() if not member.worker.leaving]

    @abstractmethod
    def start(self, standing_by: bool) -> None:
        """Workers that stand by get ready, but take no work until `enter_service`."""

    @abstractmethod
    async def started(self) -> None:
        """Wait until it is as ready as it can be expected to get, or raise SetupError."""

    @abstractmethod
    def configure(self, settings: PoolSettings) -> None: ...

    @abstractmethod
    def scale(self, count: int) -> None: ...

    def enter_service(self) -> None:
        if self._standing_by:
            self._standing_by = False
            for worker in self.workers:
                self._dispatcher.set_draining(worker, False)

    def retire(self) -> None:
        """Have each worker finish its work, and then stop."""
        for member in self._members.values():
            member.leave(self._site.drain_timeout)

    def stop(self) -> None:
        """Tell each worker to stop now."""
        for member in self._members.values():
            member.stop()

    def kill(self) -> None:
        """Cut short the time that stopping workers are given."""
        for member in self._members.values():
            member.care.cancel()

    async def stopped(self) -> None:
        await wait_until(lambda: not self._members, inf)

    def _enlist(self, worker: LiveWorker, care: Coroutine[Any, Any, None]) -> None:
        worker.draining = self._standing_by
        member = self._members[worker.name] = Member(worker, self._dispatcher, care)
        member.care.add_done_callback(lambda _: self._strike_off(member))

    def _strike_off(self, member: Member) -> None:
        del self._members[member.worker.name]


class ListedFleet(Fleet):
    """Workers that someone else runs."""

    def __init__(self, dispatcher: Dispatcher, settings: PoolSettings, site: Site) -> None:
        super().__init__(dispatcher, settings, site)
        self._first_probes: list[asyncio.Event] = []

    def start(self, standing_by: bool) -> None:
        self._standing_by = standing_by
        self.configure(self.settings)

    async def started(self) -> None:
        # Only a short wait, for the start-up lines: these workers may come up at any time.
        await wait_until(lambda: all(probed.is_set() for probed in self._first_probes), 0.5)

    def configure(self, settings: PoolSettings) -> None:
        self.settings = settings
        self._first_probes = []
        wanted = {listed.address.name: listed for listed in settings.proxy or ()}
        for name, listed in wanted.items():
            member = self._members.get(name)
            if member is None:
                self._add(listed)
                continue
            if member.can_stay:
                member.stay()
            if member.worker.address != listed.address:  # Its scheme has changed.
                member.worker.address = listed.address
                member.worker.connections = None
            self._dispatcher.set_slots(member.worker, *self._slots(listed))
        for name, member in self._members.items():
            if name not in wanted:
                member.leave(self._site.drain_timeout)

    def scale(self, count: int) -> None:
        raise SetupError(
            f"snakeline does not start the workers of pool {self._dispatcher.name}, "
            "so it cannot scale them; use drain, or change the list"
        )

    def _add(self, listed: WorkerAddress) -> None:
        worker = LiveWorker(listed.address.name, listed.address, *self._slots(listed))
        watch = HealthWatch(worker, self._dispatcher, lambda: self.settings)
        self._first_probes.append(watch.probed)
        self._enlist(worker, watch.run())

    def _slots(self, listed: WorkerAddress) -> tuple[int, str]:
        if listed.slots is not None:
            return listed.slots, "from ?slots="
        if self.settings.slots is not None:
            return self.settings.slots, "from --slots"
        return AUTO_SLOTS, AUTO_SOURCE


class StartedFleet(Fleet):
    """Workers that snakeline starts and keeps running."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        settings: PoolSettings,
        site: Site,
        launch: Launch,
        name_pattern: str,
    ) -> None:
        super().__init__(dispatcher, _with_health(settings, launch), site)
        self._launch = launch
        self._name_pattern = name_pattern  # With {} for the index.
        self._starting = True
        self._failure: BaseException | None = None

    def start(self, standing_by: bool) -> None:
        self._standing_by = standing_by
        if not (self._launch.names("{port}") or self._launch.names("{socket}")):
            log.info("the command has no {port} or {socket}, so it must listen on $PORT")
        self.scale(self.settings.workers or self._launch.workers)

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
        for member in self._members.values():
            self._dispatcher.set_slots(member.worker, *self._slots())
        if recount:
            self.scale(settings.workers or self._launch.workers)

    def scale(self, count: int) -> None:
        for member in self._members.values():
            if member.can_stay and len(self.workers) < count:
                member.stay()
        unused = (i for i in itertools.count() if self._name(i) not in self._members)
        for _ in range(count - len(self.workers)):
            self._add(next(unused))
        # The least useful go first, and among equals the newest.
        by_worth = sorted(
            self.workers, key=lambda w: (not w.in_service, -len(w.leases), -w.websockets)
        )
        for worker in by_worth[count:]:
            self._members[worker.name].leave(self._site.drain_timeout)

    def _add(self, index: int) -> None:
        worker = LiveWorker(self._name(index), Address(), *self._slots())
        worker.gpus = gpus_for(index, self.settings)
        supervisor = Supervisor(
            worker, index, self._launch, self._dispatcher, lambda: self.settings, self._site
        )
        self._enlist(worker, supervisor.run(must_start=self._starting))

    def _strike_off(self, member: Member) -> None:
        super()._strike_off(member)
        if not member.care.cancelled():
            self._failure = self._failure or member.care.exception()
            if not isinstance(member.care.exception(), SetupError):
                log.error("internal error", exc_info=member.care.exception())

    def _name(self, index: int) -> str:
        return self._name_pattern.format(index)

    def _slots(self) -> tuple[int, str]:
        launch = self._launch
        if self.settings.slots is not None:
            return self.settings.slots, "from --slots"
        if launch.slots is not None:
            return launch.slots, launch.slots_source
        why = f" ({launch.slots_source})" if launch.slots_source else ""
        return AUTO_SLOTS, AUTO_SOURCE + why


def _with_health(settings: PoolSettings, launch: Launch) -> PoolSettings:
    if settings.health == "auto" and launch.health is not None:
        return settings.model_copy(update={"health": launch.health})
    return settings
