"""The workers that one source gives a pool: a list of addresses, or a command."""

from abc import ABC, abstractmethod
from collections.abc import Coroutine
from math import inf
from typing import Any

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.settings.schema import PoolSettings
from snakeline.workers.member import Member
from snakeline.workers.supervisor import Site
from snakeline.workers.waiting import wait_until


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
