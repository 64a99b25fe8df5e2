"""Give a worker that pulls its work no more tickets than it has asked for."""

from snakeline.core.blocks import NOT_ASKING
from snakeline.core.control import Control
from snakeline.core.plugin import Plugin
from snakeline.core.reasons import Result
from snakeline.core.state import Lease, Worker


class Asks(Plugin):
    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self._counts: dict[Worker, int] = {}

    def set_count(self, worker: Worker, count: int, now: float) -> None:
        """Leases that the ledger has yet to confirm will be handed over against this count."""
        self._store(worker, count - sum(not lease.confirmed for lease in worker.leases), now)

    def on_start(self, lease: Lease, now: float) -> None:
        if self._counts and lease.worker in self._counts:
            self._store(lease.worker, self._counts[lease.worker] - 1, now)

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        if not lease.confirmed and lease.worker in self._counts:  # The worker was given nothing.
            self._store(lease.worker, self._counts[lease.worker] + 1, now)

    def on_remove(self, worker: Worker, now: float) -> None:
        self._counts.pop(worker, None)

    def _store(self, worker: Worker, count: int, now: float) -> None:
        self._counts[worker] = count
        self.control.set_block(worker, NOT_ASKING, count <= 0, now)
