"""Decide when a fleet's start is over, and whether enough of its workers have started."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field

from snakeline.dispatch.live_worker import LiveWorker
from snakeline.workers.supervisor import DidNotStart

TRIES_IN_A_RELOAD = 3


@dataclass
class StartUp:
    workers: Callable[[], list[LiveWorker]]
    replaced: Callable[[], int]
    """It counts the ready workers that these are to take over from."""
    fatal_statuses: Container[int | None]
    """If one worker exits with such a status, all of them would."""
    failures: dict[LiveWorker, DidNotStart] = field(default_factory=dict)  # Each one's latest.

    @property
    def failing(self) -> list[LiveWorker]:
        return [each for each in self.failures if not (each.has_been_ready or each.leaving)]

    @property
    def has_succeeded(self) -> bool:
        """Workers that have failed are waited for only if a reload needs them."""
        workers = self.workers()
        ready = sum(worker.has_been_ready for worker in workers)
        return ready + len(self.failing) == len(workers) and ready >= self._needed

    def fails_with(self, failure: DidNotStart) -> bool:
        workers, failing = self.workers(), self.failing
        is_fatal = not any(worker.has_been_ready for worker in workers) and (
            failure.status in self.fatal_statuses or len(failing) == len(workers)
        )
        out_of_tries = sum(worker.restarts + 1 >= TRIES_IN_A_RELOAD for worker in failing)
        return bool(failing) and (is_fatal or len(workers) - out_of_tries < self._needed)

    @property
    def _needed(self) -> int:
        """A reload may not leave fewer workers than it found, unless it asks for fewer."""
        return min(max(self.replaced(), 1), len(self.workers()))
