"""The jobs of a pool whose workers may ask any dispatcher of a group.

What is known of such a worker comes from all its messages together, so one dispatcher, the pool's
leader, deals with them all. A new leader takes up the running jobs, as a restarted dispatcher does.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from snakeline.core.reasons import Ending
from snakeline.group.group import Group
from snakeline.jobs.memory import JobMemory
from snakeline.jobs.pull.queue import PulledQueue
from snakeline.jobs.store import Store
from snakeline.proxy.routing import Destination

log = logging.getLogger("snakeline")


class LeaderQueue(PulledQueue):
    def __init__(
        self,
        destination: Destination,
        store: Store,
        memory: JobMemory,
        on_end: Callable[[], None],
        group: Group,
    ) -> None:
        super().__init__(destination, store, memory, on_end)
        self._group = group
        self._leader_fence = 0  # The fence of the membership in which it took the lead.
        self._has_changed = asyncio.Event()
        group.watchers.append(self._note_group)

    @property
    def is_leading(self) -> bool:
        return self._leader_fence == self._group.fence and self._group.leads(self.name)

    @property
    def is_cut_off(self) -> bool:
        return not self.is_leading

    @property
    def leader(self) -> tuple[str, int] | None:
        """With its fence; None while that is unsure."""
        group = self._group
        leader = group.leader(self.name) if group.is_complete else None
        return (leader, group.replica.members[leader]) if leader else None

    async def until_change(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._has_changed.wait()

    async def resume_work(self) -> None:
        fence = self._group.fence
        if self._leader_fence != fence and self._group.leads(self.name):
            self._step_down()
            running = await self.store.running(self.name)
            self._leader_fence = fence
            log.info("this dispatcher now deals with the workers of pool %s", self.name)
            for worker, work in running:
                self._resume(worker, work)
            self._store_has_more = True
            self._note_group()
        self._refill()

    def dismiss_remote_workers(self) -> None:
        super().dismiss_remote_workers()
        self._note_group()

    async def close(self) -> None:
        self._group.watchers.remove(self._note_group)
        await super().close()

    @property
    def _gives_tickets(self) -> bool:
        return self.is_feeding and bool(self._leader_fence)

    def _note_group(self) -> None:
        if self._leader_fence and (leader := self.leader) and leader[0] != self._group.me:
            log.info("another dispatcher now deals with the workers of pool %s", self.name)
            self._step_down()
        self._has_changed.set()
        self._has_changed = asyncio.Event()

    def _step_down(self) -> None:
        """The workers go on with their jobs, and the next leader will take the results."""
        self._leader_fence = 0
        self._withdraw_tickets()
        self._watches.cancel()
        for session in list(self.sessions.values()):
            self.dispatcher.mark_down(session.worker, "another dispatcher leads", quietly=True)
            for lease in list(session.worker.leases):
                self.dispatcher.refuse(lease.ticket, Ending.SHUTTING_DOWN)
                if attempt := lease.ticket.owner:
                    attempt.suspend()
            session.close()
            self.dispatcher.remove(session.worker)
