"""A request that needs a slot: the owner of one ticket."""

from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Final, cast

from snakeline.core.ticket import (
    BROKE,
    OK,
    UNSENT,
    Ending,
    Lease,
    Result,
    Ticket,
)
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.proxy import hints, problems
from snakeline.proxy.placing import ANYWHERE, Placing
from snakeline.proxy.relay import Relay, batch_header, stop_stream
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination
from snakeline.wire.grpc import Status
from snakeline.wire.message import Response
from snakeline.wire.problem import Problem
from snakeline.wire.roles import Failure

_NOT_THE_WORKERS_FAULT: Final = (501, 505)
_TOO_BUSY: Final = (Status.RESOURCE_EXHAUSTED, Status.UNAVAILABLE)
_FAULTS: Final = (Status.UNKNOWN, Status.INTERNAL, Status.UNAVAILABLE, Status.DATA_LOSS)


class QueuedRequest(Relay):
    """The reply and the lease end separately: a model computes on after its caller has gone."""

    def __init__(
        self,
        reply: Reply,
        destination: Destination,
        deadline: float,
        repeatable: bool,
        where: Placing = ANYWHERE,
    ) -> None:
        super().__init__(reply, destination)
        repeatable = repeatable and where.sequence is None
        told, kind = hints.for_ticket(reply, destination, where.need)
        self._ticket = Ticket(self, where.need, deadline, repeatable, told, kind, reply.record)
        self._where = where
        self._streaming = False
        self._result: Result | None = None
        self._lease: Lease | None = None
        self._cause = "it was stopped"

    def begin(self) -> None:
        self._where.submit(self._destination.dispatcher, self._ticket)

    # From the dispatcher

    def start(self, lease: Lease, worker: LiveWorker) -> None:
        ticket, reply = self._ticket, self.reply
        self._lease = lease
        reply.queue_time = ticket.waited(lease.started)
        reply.waited_for = ticket.wait
        destination = self._destination
        extra = destination.deadline_header(reply.request, worker, ticket.deadline - lease.started)
        if lease.batch:
            extra.append(batch_header(lease.batch))
        self._send_to(worker, extra, lease.started, destination.work_timeout)

    def refuse(self, ending: Ending) -> None:
        if self._lease is None and ending is not Ending.WORKER_BROKE:
            self._note_wait()
        self.reply.fail(self._problem_for(ending))
        # A worker that fell silent mid-stream is busy or hung, whatever its stream says.
        self._go_on_alone(self._streaming and ending is not Ending.WORK_TIMEOUT)

    def abandon(self) -> None:
        self._hang_up()
        self._lease = None
        if self.reply.caller is None:
            self._let_go()

    # From the caller

    def caller_left(self, problem: Problem | None = None) -> None:
        self._destination.dispatcher.leave(self._ticket)
        if self._lease is None:
            self._note_wait()
        self.reply.lose(problem)
        self._go_on_alone(self._streaming)

    # From the worker

    def on_data(self, response: Response, data: bytes, last: bool) -> None:
        reply = self.reply
        if last:
            self._upstream = None
            if self._lease is not None and is_shed(response):
                self._lease.was_shed = True
            # The slot is handed on first, so that the worker does not idle while this is sent.
            self._finish(judge(response))
            self._let_go()
            if reply.caller is not None:
                reply.send(response, data, True)
            return
        # A gRPC server may send its head long before it has computed anything.
        self._streaming = self._streaming or bool(data) or reply.request.messages is None
        if reply.caller is not None:
            self._ticket.repeatable = False  # The caller is about to see this attempt's answer.
            if self._lease is not None:
                self._lease.is_rerun_if_broken = False
            self._pass_on(response, data)
        elif self._streaming:
            self._stop(Result.FAILED if judge(response) is Result.FAILED else Result.INCONCLUSIVE)

    def on_failure(self, failure: Failure, cause: str) -> None:
        assert self._lease is not None
        worker = cast(LiveWorker, self._lease.worker)
        self._upstream = None
        self._cause = cause
        if failure is Failure.UNREACHABLE:
            self._destination.dispatcher.mark_down(worker, f"cannot connect: {cause}")
        elif failure is Failure.WRONG_PROTOCOL:
            self._finish(Result.INCONCLUSIVE)
            self.reply.fail(problems.wrong_protocol(cause))
        elif (messages := self.reply.request.messages) and not messages.can_rewind:
            self._ticket.repeatable = False
        self._finish(BROKE if failure is Failure.BROKE else UNSENT)
        if self.reply.caller is None:
            self._let_go()

    def on_silence(self) -> None:
        assert self._lease is not None
        messages = self.reply.request.messages
        if messages is None or messages.ended:
            self._destination.dispatcher.timed_out(self._lease)
        else:  # The worker may only be waiting for the caller, and is not to blame.
            self.caller_left(problems.for_ending(Ending.WORK_TIMEOUT, self._destination.settings))

    # Ending

    def _go_on_alone(self, streaming: bool) -> None:
        """With the caller gone, either stop the work or keep the slot until the work stops."""
        lease, upstream = self._lease, self._upstream
        messages = self.reply.request.messages
        # Ending a stream in the caller's name would tell the worker that it had had all of it.
        unfinished = messages is not None and not messages.ended
        if lease is None or upstream is None:
            self._let_go()
        elif not upstream.has_sent:
            self._cancel(UNSENT)
        elif streaming or unfinished or self._destination.cancels:
            self._stop(Result.FAILED if lease.timed_out else Result.INCONCLUSIVE)

    def _stop(self, result: Result) -> None:
        stop_stream(self._upstream, self._destination, partial(self._cancel, result))

    def _cancel(self, result: Result) -> None:
        self._hang_up()
        self._finish(result)
        self._let_go()

    def _finish(self, result: Result) -> None:
        lease, self._lease = self._lease, None
        if lease is not None:
            self._result = result
            self._destination.dispatcher.finish(lease, result)

    def _let_go(self) -> None:
        """Both the reply and the lease are over."""
        self.reply.request.drop_body()
        if self._ticket.owner is not None:
            self._ticket.owner = None  # Else each request is a cycle for the garbage collector.
            self._where.over(self._ticket, self._result)

    def _problem_for(self, ending: Ending) -> Problem:
        problem = problems.for_ending(ending, self._destination.settings, self._cause)
        if ending is Ending.DEADLINE and monotonic() < self._ticket.deadline:
            problem = problems.TOO_LATE
        elif ending not in (Ending.QUEUE_FULL, Ending.QUEUE_TIMEOUT):
            return problem
        return replace(problem, retry_after=self._destination.dispatcher.retry_after())

    def _note_wait(self) -> None:
        self.reply.worker = None
        self.reply.queue_time = self._ticket.waited(monotonic())
        self.reply.waited_for = self._ticket.wait


def is_shed(response: Response) -> bool:
    """Whether the worker says that it has too much to do."""
    return response.status in (429, 503) or (
        response.grpc_status is not None and response.grpc_status in _TOO_BUSY
    )


def judge(response: Response) -> Result:
    """What a response says about its worker."""
    status = response.status
    if status < 400 and (response.grpc_status is None or response.grpc_status is Status.OK):
        return OK
    if (status >= 500 and status not in _NOT_THE_WORKERS_FAULT) or response.grpc_status in _FAULTS:
        return Result.FAILED
    return Result.INCONCLUSIVE
