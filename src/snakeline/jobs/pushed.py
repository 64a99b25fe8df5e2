"""Jobs for servers: each one's input is posted to a route, as a request would be."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from functools import partial

from snakeline.core.need import ANY_SLOT, Need
from snakeline.core.reasons import Result
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.inference import open_inference
from snakeline.jobs import refusals
from snakeline.jobs.answers import Answer
from snakeline.jobs.attempt import PAUSE_AFTER_STORE_ERROR, Attempt
from snakeline.jobs.job import Outcome, Queued, Work
from snakeline.jobs.memory import SMALL, JobMemory, add_to_spool
from snakeline.jobs.queue import JobQueue
from snakeline.jobs.store import Store
from snakeline.proxy import hints, traceparent
from snakeline.proxy.early_answer import early_answer
from snakeline.proxy.relay import batch_header, open_upstream, stop_stream
from snakeline.proxy.routing import Destination
from snakeline.proxy.verdicts import judge, judge_failure
from snakeline.wire.message import Request, Response
from snakeline.wire.roles import Failure, Upstream
from snakeline.wire.spool import Spool


class PushedQueue(JobQueue):
    def __init__(
        self, destination: Destination, store: Store, memory: JobMemory, on_end: Callable[[], None]
    ) -> None:
        super().__init__(destination, store, memory, on_end)
        self.throttles = refusals.Throttles(self.dispatcher)
        self.refused = refusals.RefusedJobs(self.dispatcher)

    def note_outcome(self, id_: str) -> None:
        super().note_outcome(id_)
        self.refused.forget(id_)

    @property
    def path(self) -> str:
        return self.settings.job_route

    def _attempt_at(self, job: Queued, need: Need) -> Attempt:
        return _Post(self, job, need)

    def _need_of_a_request(self) -> Need:
        path = self.path.encode().partition(b"?")[0]
        need = self.destination.methods.get(path, ANY_SLOT)
        if path.startswith(b"/v2/models/"):
            return self.dispatcher.catalog.need_of(open_inference.call_at(path).model, need)
        return need


class _Post(Attempt):
    _upstream: Upstream | None = None
    _request: Request | None = None
    _answer: Answer | None = None
    _can_wait_to_be_alone = True
    _queue: PushedQueue

    def __init__(self, queue: PushedQueue, job: Queued, need: Need) -> None:
        super().__init__(queue, job, need)
        self._room_taken = 0
        self._unstored: list[bytes] = []  # Items of its stream.
        self._times_stored = 0

    async def _begin_large(self, worker: LiveWorker, size: int) -> None:
        await self._queue.memory.running_inputs.take(size)
        self._room_taken = size
        await super()._begin_large(worker, size)

    def _hand_over(self, work: Work, worker: LiveWorker) -> None:
        destination, lease = self._queue.destination, self._lease
        assert lease is not None
        request = self._request = Request(self._queue.path.encode())
        request.method, request.body = b"POST", Spool(destination.body_room)
        add_to_spool(request.body, work.input)
        request.headers = [
            (b"Content-Type", b"application/json"),
            (b"X-Request-Id", work.claim.id.encode()),
            *destination.deadline_header(request, worker, work.timeout),
        ]
        hints.pass_on(request, self.record.hints)
        if lease.batch:
            request.headers.append(batch_header(lease.batch))
        if self.record.trace:
            request.headers = traceparent.naming(self.record.trace, 1, request.headers)
        self._upstream = open_upstream(self, worker, request, [], destination, float("inf"))

    def _interrupt(self, timed_out: bool) -> None:
        if self._lease is None or self._upstream is None:
            return
        if not self._upstream.has_sent:
            self._release(Result.UNSENT)
        elif self._queue.destination.cancels(self._worker) or (self._answer and not timed_out):
            self._stop()
        elif timed_out:
            self._dispatcher.time_out(self._lease)

    def _stop(self) -> None:
        release = partial(self._release, Result.INCONCLUSIVE)
        stop_stream(self._upstream, self._queue.destination, self._worker, release)

    def _clean_up(self) -> None:
        upstream, self._upstream = self._upstream, None
        if upstream is not None:
            upstream.close()
        if self._request is not None:
            self._request.drop_body()
        if self._answer is not None:
            self._answer.close()

    def _release(self, result: Result) -> None:
        super()._release(result)
        if self._room_taken:
            self._queue.memory.running_inputs.give_back(self._room_taken)
            self._room_taken = 0

    # From the worker

    def on_data(self, response: Response, data: bytes, last: bool) -> None:
        answer = self._answer = self._answer or Answer(response, self._queue.memory.room)
        if last:
            self._upstream = None
        if self.is_over:
            if last:
                self._release(judge(response, self._lease))
            else:
                self._stop()
            return
        if items := answer.feed(data, last):
            self._unstored += items
            self._storing = self._storing or self._queue.spawn(self._store_items())
        if answer.size > self._queue.settings.job_size_limit:
            self.fail_early(self.too_large("its result"))
            if last:
                self._release(Result.INCONCLUSIVE)
        elif last and answer.status in refusals.STATUSES:
            self._note_refusal(answer.error_text(), judge(response, self._lease))
        elif last:
            self._note_answer(answer, judge(response, self._lease))

    def on_failure(self, failure: Failure, cause: str) -> None:
        self._upstream = None
        if self._answer is not None and self._answer.error is not None:
            self.settle(self._answer.outcome(), Result.FAILED)
        elif (worker := self._worker) is not None:
            result = judge_failure(self._dispatcher, worker, failure, cause)
            what = "broke" if result is Result.BROKE else "cannot take jobs"
            self.lose(f"{worker.name} {what}: {cause}", result)

    def on_interim(self, response: Response) -> None:
        if early := early_answer(response):
            with closing(Answer(early[0], self._queue.memory.room)) as answer:
                answer.feed(early[1], last=True)
                self.fail_early(answer.error_text())

    def on_silence(self) -> None: ...

    # Its answer

    def _note_refusal(self, error_text: str, result: Result) -> None:
        queue, lease, worker, work = self._queue, self._lease, self._worker, self._work
        assert lease is not None and worker is not None and work is not None
        wait = queue.refused.note_refusal(self.job.id, lease)
        queue.throttles.note_refusal(worker, self.job.id, error_text)
        if wait is None:
            self._record(Outcome.failure(f"{error_text} (again and again, and to this job alone)"))
        else:
            queue.defer(self.job, wait)
            self._requeue_blameless(work, error_text)
        self._release(result)

    def _note_answer(self, answer: Answer, result: Result) -> None:
        lease, worker = self._lease, self._worker
        assert lease is not None and worker is not None
        self._queue.refused.note_acceptance(self.job.id, lease)
        if answer.size <= SMALL:
            self.settle(answer.outcome(), result)
        else:
            if self._timer is not None:
                self._timer.cancel()
            self._queue.spawn(self._settle_large(answer, result))
        self._queue.throttles.note_acceptance(worker)

    async def _settle_large(self, answer: Answer, result: Result) -> None:
        """The slot is kept meanwhile, so that results cannot pile up."""
        async with self._queue.memory.moving(answer.size):
            if self.is_over:
                self._release(result)
            else:
                await self.settle(answer.outcome(), result)

    async def _store_items(self) -> None:
        """In order, and again until that works, so that an outage leaves no gap in the stream."""
        while self._unstored:
            items, self._unstored = self._unstored, []
            self._times_stored += 1
            while not await self.add_chunks(items, self._times_stored):
                await asyncio.sleep(PAUSE_AFTER_STORE_ERROR)
        self._storing = None
