"""Decide when a fleet's start is over, and whether it has failed."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field

from snakeline.dispatch.live_worker import LiveWorker
from snakeline.workers.supervisor import DidNotStart


@dataclass
class StartUp:
    workers: Callable[[], list[LiveWorker]]
    fatal_statuses: Container[int | None]
    failures: dict[LiveWorker, DidNotStart] = field(default_factory=dict)  # Each one's latest.

    @property
    def failing(self) -> list[LiveWorker]:
        return [each for each in self.failures if not (each.has_been_ready or each.leaving)]

    @property
    def has_succeeded(self) -> bool:
        """Workers that have failed are not waited for, once another is ready."""
        workers = self.workers()
        ready = sum(worker.has_been_ready for worker in workers)
        return ready + len(self.failing) == len(workers) and ready >= min(len(workers), 1)

    def fails_with(self, failure: DidNotStart) -> bool:
        workers, failing = self.workers(), self.failing
        if not failing or any(worker.has_been_ready for worker in workers):
            return False
        return failure.status in self.fatal_statuses or len(failing) == len(workers)
