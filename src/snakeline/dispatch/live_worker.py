"""A worker as the running dispatcher knows it."""

import asyncio
from typing import Any

from snakeline.core.ticket import CALLS
from snakeline.core.worker import Worker
from snakeline.settings.address import Address


class LiveWorker(Worker):
    """Adds what the scheduler has no use for: where it is, and what to tell the operator."""

    def __init__(self, name: str, address: Address, slots: int, slots_source: str) -> None:
        super().__init__(name, {CALLS: slots})
        self.address = address
        self.slots_source = slots_source
        self.connections: Any = None  # The proxy's. Cleared when the worker may be a new process.

        self.has_been_ready = False
        self.leaving = False  # It is being drained in order to be removed.
        self.stuck = asyncio.Event()  # Its process passed the work timeout, and must be replaced.
        self.trouble = ""  # Why it is not ready.
        self.health = ""  # How it is probed, once that is known.
        self.went_down = asyncio.Event()  # Wakes its prober when a request has found it unwell.
        self.pid: int | None = None
        self.gpus: tuple[str, ...] = ()

        self.requests = 0
        self.failed = 0
        self.restarts = 0
        self.websockets = 0
        self.last_websocket = 0.0  # When one last opened or closed; breaks ties.
        self.bypassing = 0

    @property
    def is_quiet(self) -> bool:
        return not (self.leases or self.websockets or self.bypassing)

    @property
    def state(self) -> str:
        if self.leaving:
            return "leaving"
        if self.draining:
            return "drained" if self.is_quiet else "draining"
        if not self.ready:
            return "down" if self.has_been_ready else "starting"
        return "contained" if self.contained else "ready"
