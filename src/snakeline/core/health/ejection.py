"""Keep a worker that fails fast from swallowing the queue.

Such a worker is always free, so it would be given nearly everything. But callers' bad input makes
healthy workers fail too, so a worker is blamed only while another one is doing well.
"""

from typing import Final

from snakeline.core.ticket import BROKE, OK, Lease, Result
from snakeline.core.worker import Worker

FAILURES_TO_CONTAIN: Final = 5
MOST_FAILURES_DOING_WELL: Final = 2
FIRST_REST: Final = 1.0
LONGEST_REST: Final = 10.0


class Containment:
    def __init__(self) -> None:
        self.successes = 0  # Of the whole pool.
        self._in_service: set[Worker] = set()
        self._doing_well: set[Worker] = set()
        self._contained: dict[Worker, None] = {}

    def note(self, worker: Worker) -> None:
        """Take in a change of the worker's condition."""
        self._in_service.discard(worker)
        self._doing_well.discard(worker)
        self._contained.pop(worker, None)
        if worker.contained:
            self._contained[worker] = None
        elif worker.in_service:
            self._in_service.add(worker)
            if worker.failures <= MOST_FAILURES_DOING_WELL:
                self._doing_well.add(worker)

    def judge(self, lease: Lease, result: Result) -> float:
        """Update the worker's record, and return the seconds for which it must now rest."""
        worker = lease.worker
        if worker.contained:
            if lease is not worker.trial:
                return 0.0  # It began before the worker was contained: old news.
            worker.trial = None
        if result is OK:
            self.reset_health(worker)
        elif result in (Result.FAILED, BROKE):
            worker.failures += 1
            worker.contained = worker.failures >= FAILURES_TO_CONTAIN and bool(self._doing_well)
            if worker.contained:
                # Until another worker succeeds, the trials too may have been bad input.
                growth = 2 if self.successes > worker.successes_at_rest else 1
                worker.rest = min(max(growth * worker.rest, FIRST_REST), LONGEST_REST)
                worker.successes_at_rest = self.successes
                return worker.rest
        return 0.0

    def reset_health(self, worker: Worker) -> None:
        worker.failures = 0
        worker.contained = False
        worker.rest = 0.0
        worker.trial = None

    def last_resorts(self) -> list[Worker]:
        """The contained workers that must come back because no other is left."""
        if self._in_service:
            return []
        return [worker for worker in self._contained if worker.ready and not worker.draining]
