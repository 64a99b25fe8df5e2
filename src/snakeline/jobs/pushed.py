"""Jobs for servers: each one's input is posted to a route, as a request would be."""

import asyncio

from snakeline.core.model import need_of
from snakeline.core.ticket import ANY_SLOT, Need, Result
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.inference import open_inference
from snakeline.jobs.answers import Answer
from snakeline.jobs.attempt import Attempt
from snakeline.jobs.job import Queued, Work
from snakeline.jobs.queue import JobQueue
from snakeline.proxy import traceparent
from snakeline.proxy.queued import is_shed, judge
from snakeline.proxy.relay import batch_header, open_line
from snakeline.wire.message import Request, Response
from snakeline.wire.roles import Failure, Line
from snakeline.wire.spool import Spool

# The worker has not failed the job, but is in no state to do it.
_TRY_LATER = (429, 502, 503)
_LONGEST_PAUSE = 30.0


class PushedQueue(JobQueue):
    @property
    def path(self) -> str:
        return self.settings.job_route

    def _attempt_at(self, job: Queued, need: Need) -> Attempt:
        return _Post(self, job, need)

    def _need_of_a_request(self) -> Need:
        path = self.path.encode().partition(b"?")[0]
        need = self.destination.methods.get(path, ANY_SLOT)
        if self.dispatcher.models and path.startswith(b"/v2/models/"):
            model = open_inference.call_at(path).model
            need = need_of(model) if model in self.dispatcher.models else need
        return need


class _Post(Attempt):
    _line: Line | None = None
    _request: Request | None = None
    _answer: Answer | None = None
    _can_wait_to_be_alone = True

    def _hand_over(self, work: Work, worker: LiveWorker) -> None:
        destination, lease = self._queue.destination, self._lease
        assert lease is not None
        request = self._request = Request(self._queue.path.encode())
        request.method, request.body = b"POST", Spool(destination.body_room)
        request.body.append(work.input)
        request.headers = [
            (b"Content-Type", b"application/json"),
            (b"X-Request-Id", work.claim.id.encode()),
            *destination.deadline_header(request, worker, work.timeout),
        ]
        if lease.batch:
            request.headers.append(batch_header(lease.batch))
        if self.record.trace:
            request.headers = traceparent.naming(self.record.trace, 1, request.headers)
        self._line = open_line(self, worker, request, [], destination, float("inf"))

    def _call_off(self, timed_out: bool) -> None:
        if self._lease is None or self._line is None:
            return
        if not self._line.has_sent:
            self._release(Result.UNSENT)
        elif self._queue.destination.cancels or (self._answer and not timed_out):
            self._release(Result.INCONCLUSIVE)
        elif timed_out:
            self._dispatcher.set_aside(self._lease)

    def _let_go(self) -> None:
        line, self._line = self._line, None
        if line is not None:
            line.close()
        if self._request is not None:
            self._request.drop_body()

    # From the worker

    def on_data(self, response: Response, data: bytes, last: bool) -> None:
        answer = self._answer = self._answer or Answer(response)
        if last:
            self._line = None
            if self._lease is not None:
                self._lease.was_shed = is_shed(response)
        if self.is_over:
            self._release(judge(response) if last else Result.INCONCLUSIVE)
            return
        if items := answer.feed(data, last):
            self.add_chunks(items)
        if answer.size > self._queue.settings.job_size_limit:
            self.fail_early(self.too_large("its result"))
            self._release(Result.INCONCLUSIVE)
        elif last and answer.status in _TRY_LATER:
            pause = min(2.0 ** min(self.job.attempts, 8), _LONGEST_PAUSE)
            self.lose(answer.complaint(), judge(response), pause)
        elif last:
            self.settle(answer.outcome(), judge(response))

    def on_failure(self, failure: Failure, cause: str) -> None:
        self._line = None
        if self._answer is not None and self._answer.error is not None:
            self.settle(self._answer.outcome(), Result.FAILED)
        elif failure is Failure.WRONG_PROTOCOL:
            self.lose(f"{self._worker_name} cannot take jobs: {cause}", Result.INCONCLUSIVE)
        elif failure is Failure.BROKE:
            self.lose(f"{self._worker_name} broke: {cause}", Result.BROKE)
        else:
            if failure is Failure.UNREACHABLE and self._worker is not None:
                self._dispatcher.mark_down(self._worker, f"cannot connect: {cause}")
            self.lose(cause, Result.UNSENT)

    def on_upgrade(self, response: Response, transport: asyncio.Transport, rest: bytes) -> None:
        transport.abort()
        self.on_failure(Failure.BROKE, "it switched protocols unasked")

    def on_interim(self, response: Response) -> None: ...

    def on_silence(self) -> None: ...
