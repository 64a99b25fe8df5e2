"""A request that needs a slot: the owner of one ticket."""

import logging
from math import inf
from time import monotonic
from typing import cast

from snakeline.core.ticket import (
    ANY_SLOT,
    BROKE,
    OK,
    UNSENT,
    Ending,
    Lease,
    Result,
    Ticket,
)
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.proxy import problems
from snakeline.proxy.relay import Relay
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination
from snakeline.settings.units import show_duration
from snakeline.wire.message import Headers, Response
from snakeline.wire.worker_connection import Failure

log = logging.getLogger("snakeline")

_NOT_THE_WORKERS_FAULT = (501, 505)


class QueuedRequest(Relay):
    """The reply and the lease end separately: a model computes on after its caller has gone."""

    __slots__ = ("_cause", "_lease", "_ticket")

    def __init__(
        self, reply: Reply, destination: Destination, deadline: float, repeatable: bool
    ) -> None:
        super().__init__(reply, destination)
        self._ticket = Ticket(self, ANY_SLOT, deadline, repeatable)
        self._lease: Lease | None = None
        self._cause = "it was stopped"

    def begin(self) -> None:
        self._destination.dispatcher.submit(self._ticket)

    def describe(self) -> dict[str, str]:
        return self.reply.describe()

    # From the dispatcher

    def start(self, lease: Lease, worker: LiveWorker) -> None:
        ticket, reply = self._ticket, self.reply
        self._lease = lease
        reply.queue_time = ticket.waited(lease.started)
        reply.waited_for = ticket.wait
        extra: Headers = []
        if self._destination.cancels and ticket.deadline != inf:
            left = max((ticket.deadline - lease.started) * 1000, 1)
            extra.append((b"Snakeline-Timeout", b"%dms" % left))
        self._send_to(worker, extra, lease.started)

    def refuse(self, ending: Ending) -> None:
        streaming = bool(self.reply.status)
        if self._lease is None and ending is not Ending.WORKER_BROKE:
            self._note_wait()
        self.reply.fail(problems.for_ending(ending, self._destination.settings, self._cause))
        # A worker that fell silent mid-stream is busy or hung, whatever its stream says.
        self._go_on_alone(streaming and ending is not Ending.WORK_TIMEOUT)

    def abandon(self) -> None:
        self._hang_up()
        self._lease = None
        if self.reply.caller is None:
            self._let_go()

    # From the caller

    def caller_left(self) -> None:
        streaming = bool(self.reply.status)
        self._destination.dispatcher.leave(self._ticket)
        if self._lease is None:
            self._note_wait()
        self.reply.lose()
        self._go_on_alone(streaming)

    # From the worker

    def on_data(self, response: Response, data: bytes, last: bool) -> None:
        reply = self.reply
        if last:
            self._connection = None
            # The slot is handed on first, so that the worker does not idle while this is sent.
            self._finish(OK if response.status < 400 else _judge(response.status))
            self._let_go()
            if reply.caller is not None:
                reply.send(response, data, True)
        elif reply.caller is not None:
            self._ticket.repeatable = False  # The caller is about to see this attempt's answer.
            self._pass_on(response, data)
        else:
            self._cancel(_judge(response.status))

    def on_failure(self, failure: Failure, cause: str) -> None:
        assert self._lease is not None
        worker = cast(LiveWorker, self._lease.worker)
        self._connection = None
        self._cause = cause
        if failure is Failure.UNREACHABLE:
            self._destination.dispatcher.mark_down(worker, f"cannot connect: {cause}")
        self._finish(BROKE if failure is Failure.BROKE else UNSENT)
        if self.reply.caller is None:
            self._let_go()

    def on_silence(self) -> None:
        lease = self._lease
        assert lease is not None
        worker = cast(LiveWorker, lease.worker)
        timeout = show_duration(self._destination.work_timeout)
        log.warning("%s was silent for %s (--work-timeout)", worker.name, timeout)
        self._destination.dispatcher.set_aside(lease)

    # Ending

    def _go_on_alone(self, streaming: bool) -> None:
        """With the caller gone, either stop the work or keep the slot until the work stops."""
        lease, connection = self._lease, self._connection
        if lease is None or connection is None:
            self._let_go()
        elif not connection.has_sent:
            self._cancel(UNSENT)
        elif streaming or self._destination.cancels:
            self._cancel(Result.FAILED if lease.set_aside else Result.INCONCLUSIVE)

    def _cancel(self, result: Result) -> None:
        self._hang_up()
        self._finish(result)
        self._let_go()

    def _finish(self, result: Result) -> None:
        lease, self._lease = self._lease, None
        if lease is not None:
            self._destination.dispatcher.finish(lease, result)

    def _let_go(self) -> None:
        """Both the reply and the lease are over."""
        self.reply.request.drop_body()
        self._ticket.owner = None  # Else each request is a cycle for the garbage collector.

    def _note_wait(self) -> None:
        self.reply.worker = None
        self.reply.queue_time = self._ticket.waited(monotonic())
        self.reply.waited_for = self._ticket.wait


def _judge(status: int) -> Result:
    """What an answer that was not a plain success says about its worker."""
    if status >= 500 and status not in _NOT_THE_WORKERS_FAULT:
        return Result.FAILED
    return Result.INCONCLUSIVE
