"""One pool's jobs. They wait in the store, and only the first few have tickets in the scheduler."""

from __future__ import annotations

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from functools import lru_cache, partial
from math import inf
from typing import Any, TypeVar

from snakeline.core.need import ANY_SLOT, JOBS, Need
from snakeline.core.record import JOB
from snakeline.dispatch.gauges import Backlog, StoredJob
from snakeline.jobs.attempt import PAUSE_AFTER_STORE_ERROR, Attempt
from snakeline.jobs.job import Queued, Status, Submission, Viewer, Work
from snakeline.jobs.memory import JobMemory
from snakeline.jobs.store import Change, Store, StoreError
from snakeline.proxy.access_log import AccessLog, Entry
from snakeline.proxy.routing import Destination
from snakeline.tasks import BackgroundTasks

log = logging.getLogger("snakeline")
T = TypeVar("T")

WINDOW = 128
_PURGED_AT_ONCE = 500
_LOGGED_AS = {
    Status.COMPLETED: (200, None),
    Status.FAILED: (500, "job_failed"),
    Status.CANCELLED: (499, "job_cancelled"),
    Status.TIMED_OUT: (504, "job_timed_out"),
    Status.IN_QUEUE: (502, "job_requeued"),
}


@lru_cache
def _for_a_job(need: Need) -> Need:
    return Need((*need.claims, (JOBS, 1)), batching=need.batching, background=True)


class JobQueue(ABC):
    """A subclass says how its workers get their jobs."""

    def __init__(
        self, destination: Destination, store: Store, memory: JobMemory, on_end: Callable[[], None]
    ) -> None:
        self.dispatcher = destination.dispatcher
        self.name = self.dispatcher.name
        self.store = store
        self.memory = memory
        self.is_feeding = True
        self._on_end = on_end
        self._attempts: dict[str, Attempt] = {}  # By job, until the store knows how each went.
        self._waiting: dict[Attempt, bool] = {}  # With whether each follows a refusal.
        self._deferred: dict[str, asyncio.TimerHandle] = {}  # Refused jobs, until their next try.
        self.suspects: set[str] = set()  # Jobs that run alone, as their batch broke or hung.
        self._store_has_more = True
        self._is_reading = False
        self._watchers: dict[str, set[asyncio.Future[None]]] = {}
        self._tasks = BackgroundTasks()
        self.destination, self.settings = destination, destination.settings
        self._access_log: AccessLog | None = None
        self.dispatcher.backlog = self._backlog

    def configure(self, destination: Destination, access_log: AccessLog | None) -> None:
        self.destination, self.settings = destination, destination.settings
        self._access_log = access_log

    async def start(self) -> None:
        await self.catch_up(has_missed_changes=True)
        await self.resume_work()

    async def catch_up(self, has_missed_changes: bool) -> None:
        """With what others may have done to the store."""
        if has_missed_changes:
            for id_ in list(self._watchers):
                self._wake_watchers(id_)
            self._withdraw_tickets()
        if has_missed_changes or (self.store.counts(self.name).queued and not self._waiting):
            self._store_has_more = True

    async def resume_work(self) -> None:
        """The jobs that were running when their dispatcher ended, and those that wait."""
        for worker, work in await self.store.orphans(self.name):
            self._withdraw(work.claim.id)
            self._resume(worker, work)
        self._refill()

    def stop_feeding(self) -> None:
        """Jobs that have not begun stay in the store."""
        self.is_feeding = False
        self._withdraw_tickets()
        for id_ in self._watchers.keys() - self._attempts.keys():
            self._wake_watchers(id_)

    @property
    def is_idle(self) -> bool:
        return not self._attempts

    async def close(self) -> None:
        """Call it once the dispatcher has shut down."""
        self.stop_feeding()
        for _ in range(2):  # A job that was being begun has yet to be put back.
            if self._tasks.running:
                await asyncio.wait(self._tasks.running, timeout=PAUSE_AFTER_STORE_ERROR)
        self._tasks.cancel()

    # For callers

    async def add(self, job: Submission) -> tuple[str, Status]:
        added = self.store.add(job, self.settings.job_limit)
        queued = Queued(job.id, job.submitted, job.low_priority, 0)
        is_next = self._gives_tickets and not (self._store_has_more or self._is_reading)
        begins = is_next and self.dispatcher.scheduler.index.has_room(self._usual_need())
        if begins:
            # It is then added and begun in one transaction. If it is not added, it is not begun.
            self._give_ticket(queued)
        try:
            id_, status = await added
        finally:
            del added  # Else a refusal's traceback makes a cycle, which keeps the input in memory.
        if id_ == job.id and not begins:
            if self._store_has_more:
                return id_, status  # It will be read in its turn.
            if self._is_reading or len(self._waiting) >= self._window:
                self._note_more()
            elif self._gives_tickets:
                self._give_ticket(queued)
        return id_, status

    async def cancel(self, id_: str, viewer: Viewer) -> Status | None:
        status = await self.store.cancel(self.name, id_, time.time(), viewer)
        if status is Status.CANCELLED:
            self.note_ended(id_)
        return status

    async def retry(self, id_: str, viewer: Viewer) -> Status | None:
        """Returns the status that it had."""
        status = await self.store.retry(
            self.name, id_, self.settings.job_limit, time.time(), viewer
        )
        self._note_more()
        return status

    async def purge(self, viewer: Viewer) -> int:
        began, count = time.time(), 0
        while ids := await self.store.purge(self.name, _PURGED_AT_ONCE, began, time.time(), viewer):
            count += len(ids)
            for id_ in ids:
                self.note_ended(id_)
        return count

    async def stored(self, id_: str) -> StoredJob | None:
        """For its story."""
        if (
            job := await self.memory.fetch(partial(self.store.report, self.name, id_, None))
        ) is None:
            return None
        shift = time.monotonic() - time.time()
        times = (inf if t is None else t + shift for t in (job.submitted, job.started, job.ended))
        submitted, started, ended = times
        status, error = _LOGGED_AS[job.status] if job.status.is_final else (0, None)
        if job.status is Status.IN_QUEUE:
            started = inf
        return StoredJob(self.name, self.path, submitted, started, ended, job.worker, status, error)

    def watch(self, id_: str) -> asyncio.Future[None]:
        """It is done when the job may have ended, or will not run. Cancel it after use."""
        future = asyncio.get_running_loop().create_future()
        self._watchers.setdefault(id_, set()).add(future)

        def unlist(_: object) -> None:
            self._watchers[id_].discard(future)
            if not self._watchers[id_]:
                del self._watchers[id_]

        future.add_done_callback(unlist)
        return future

    def note_ended(self, id_: str) -> None:
        """The store has ended the job."""
        self._withdraw(id_)
        self.note_outcome(id_)
        self._refill()
        self._wake_watchers(id_)
        self._on_end()

    def note_change(self, change: Change, id_: str) -> None:
        """By another dispatcher."""
        if change is Change.ENDED:
            self.note_ended(id_)
        elif change is Change.QUEUED:
            self._note_more()
        elif (attempt := self._attempts.get(id_)) and attempt in self._waiting:
            attempt.ticket.record = None  # The store has its story.
            self._withdraw(id_)
            self._refill()

    # For attempts

    def note_start(self, attempt: Attempt) -> bool:
        """Return whether it may go on. Its need may have changed, as when a model has loaded."""
        if attempt.ticket.need != self._need_of(attempt.job):
            self._drop(attempt)
            attempt.withdraw()
            self._give_ticket(attempt.job)
            return False
        self._waiting.pop(attempt, None)
        self._refill()
        return True

    def forget(self, attempt: Attempt, is_queued: bool) -> None:
        self._drop(attempt)
        if is_queued:
            self._note_more()
        else:
            self._refill()
            self._on_end()
        if not (is_queued and self.is_feeding):
            self._wake_watchers(attempt.job.id)

    def note_outcome(self, id_: str) -> None:
        """The job will get no further attempt, unless a caller retries it."""
        self.suspects.discard(id_)
        if timer := self._deferred.pop(id_, None):
            timer.cancel()

    def defer(self, job: Queued, seconds: float) -> None:
        """The job gets no ticket for that long, and then one behind those that wait."""

        def call_back() -> None:
            del self._deferred[job.id]
            if self._gives_tickets:
                self._give_ticket(job, was_refused=True)

        self._deferred[job.id] = asyncio.get_running_loop().call_later(seconds, call_back)

    def start_over(self, attempt: Attempt) -> None:
        """Its job could not begin. All are read from the store again, so that none passes it."""
        self._withdraw_tickets()
        self.forget(attempt, is_queued=True)

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._tasks.spawn(coroutine)
        task.add_done_callback(self._log_failure)
        return task

    def log_attempt(self, attempt: Attempt, work: Work, worker: str, status: Status) -> None:
        code, error = attempt.record.status, attempt.record.error = _LOGGED_AS[status]
        if self._access_log is not None:
            self._access_log(
                Entry(
                    id=attempt.job.id.encode(),
                    caller=b"",
                    method=JOB,
                    path=self.path.encode(),
                    status=code,
                    grpc_status=None,
                    bytes_sent=0,
                    pool=self.name,
                    worker=worker,
                    queue_seconds=max(work.started - attempt.job.submitted, 0),
                    waited_for=attempt.ticket.wait,
                    work_seconds=max(time.time() - work.started, 0),
                    attempts=work.attempt,
                    error=error,
                )
            )

    # For subclasses

    @property
    @abstractmethod
    def path(self) -> str:
        """Where the jobs are sent, for the log."""

    @abstractmethod
    def _attempt_at(self, job: Queued, need: Need) -> Attempt: ...

    @property
    def _gives_tickets(self) -> bool:
        return self.is_feeding

    def _need_of_a_request(self) -> Need:
        return ANY_SLOT

    def _resume(self, worker: str, work: Work) -> None:
        job = work.as_queued()
        attempt = self._attempts[job.id] = self._attempt_at(job, self._usual_need())
        attempt.recover(work, worker)

    # The window

    @property
    def _window(self) -> int:
        batching = self._usual_need().batching
        return max(WINDOW, 4 * batching.most) if batching else WINDOW

    def _usual_need(self) -> Need:
        return _for_a_job(self._need_of_a_request())

    def _need_of(self, job: Queued) -> Need:
        need = self._usual_need()
        is_the_last = 0 < job.attempts >= self.settings.job_attempts - 1
        return need.alone() if is_the_last or job.id in self.suspects else need

    def _lacks_a_ticket(self, job: Queued) -> bool:
        return job.id not in self._attempts and job.id not in self._deferred

    def _give_ticket(self, job: Queued, was_refused: bool = False) -> None:
        if self._lacks_a_ticket(job):
            attempt = self._attempts[job.id] = self._attempt_at(job, self._need_of(job))
            self._waiting[attempt] = was_refused
            self.dispatcher.submit(attempt.ticket)

    def _withdraw(self, id_: str) -> None:
        if attempt := self._attempts.get(id_):
            self._drop(attempt)
            attempt.withdraw()

    def _withdraw_tickets(self) -> None:
        for attempt in list(self._waiting):
            self._withdraw(attempt.job.id)

    def _drop(self, attempt: Attempt) -> None:
        self._waiting.pop(attempt, None)
        if self._attempts.get(attempt.job.id) is attempt:
            del self._attempts[attempt.job.id]
            self.dispatcher.note_change()

    def _note_more(self) -> None:
        self._store_has_more = True
        self._refill()

    def _refill(self) -> None:
        may_read = self._store_has_more and self._gives_tickets and not self._is_reading
        if may_read and self._plain_waiting() <= self._window // 2:
            self._is_reading = True
            self.spawn(self._read_front())

    def _plain_waiting(self) -> int:
        """Last attempts and refused jobs may wait long, and must not keep the other jobs out."""
        subqueue = self.dispatcher.scheduler.index.subqueues.get(self._usual_need())
        return len(subqueue.tickets) - sum(self._waiting.values()) if subqueue else 0

    async def _read_front(self) -> None:
        most = self._window + len(self._waiting) - self._plain_waiting() + len(self._deferred)
        self._store_has_more = False
        try:
            jobs = await self.store.front(self.name, most)
        except StoreError:
            jobs, self._store_has_more = [], True
            await asyncio.sleep(PAUSE_AFTER_STORE_ERROR)
        self._store_has_more |= len(jobs) == most
        fresh = [job for job in jobs if self._lacks_a_ticket(job) and self._gives_tickets]
        for job in fresh:
            self._give_ticket(job)
        if len(jobs) == most and not fresh:  # They are all held up, as by a store that fails.
            await asyncio.sleep(0.1)
        self._is_reading = False
        self._refill()

    def _backlog(self) -> Backlog:
        times = (each.job.submitted for each in self._waiting if not each.job.low_priority)
        now = time.time()
        longest = max(now - min(times, default=now), 0)
        return Backlog(self.store.counts(self.name), longest, self.store.trouble)

    def _wake_watchers(self, id_: str) -> None:
        for future in self._watchers.get(id_, ()):
            if not future.done():
                future.set_result(None)

    def _log_failure(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and task.exception():
            log.error("internal error in the jobs of pool %s", self.name, exc_info=task.exception())
