"""A call that sets state on one server, such as loading a model: every worker gets it."""

import asyncio
from copy import copy
from time import monotonic

from snakeline.core.reasons import Ending
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.pacing import STEP, Steps, paced
from snakeline.proxy import problems
from snakeline.proxy.own_answer import Answer
from snakeline.proxy.relay import open_upstream
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination
from snakeline.proxy.verdicts import judge_failure
from snakeline.wire.grpc_messages import Messages
from snakeline.wire.message import Request, Response
from snakeline.wire.problem import Problem, no_room
from snakeline.wire.roles import Failure
from snakeline.wire.spool import Room, Spool

LARGEST_ANSWER = 2**20


async def answer(reply: Reply, destination: Destination) -> Answer:
    """It takes no slot. The answer is the first failure, or else the last worker's.

    Let it run to its end even if the caller leaves, so that the workers do not come to differ.
    """
    workers = [w for w in destination.dispatcher.workers if w.ready and not w.leaving]
    if not workers:
        return problems.NO_WORKER_NOW
    copies = [await paced(_copy(reply.request, destination.body_room), 0) for _ in workers]
    requests = [each for each in copies if each is not None]
    reply.work_started = monotonic()
    try:
        if None in copies:
            return no_room(destination.body_room)
        calls = [_WorkerCall(w, r, destination) for w, r in zip(workers, requests, strict=True)]
        await asyncio.wait([call.done for call in calls])
        # The caller's next request must already find the model that this one has loaded.
        await asyncio.gather(*(worker.reread_models() for worker in workers))
    finally:
        for request in requests:
            request.drop_body()
    shown = next((call for call in calls if not call.succeeded), calls[-1])
    reply.worker, reply.record.sends = shown.worker.name, len(calls)
    return shown.problem or (shown.response, shown.body)


def _copy(request: Request, room: Room) -> Steps[Request | None]:
    """An HTTP body can be shared, but a gRPC message is used up by sending it."""
    own = copy(request)
    if request.messages is None:
        return own
    own.messages = Messages()
    own.messages.ended = True
    for message in request.messages.waiting:
        own.messages.put(spool := Spool(room))
        for piece in message:
            if not spool.append(piece):
                own.drop_body()
                return None
            if spool.size > STEP:
                yield
    return own


class _WorkerCall:
    def __init__(self, worker: LiveWorker, request: Request, destination: Destination) -> None:
        self.worker = worker
        self.response = Response()
        self.body = b""
        self.problem: Problem | None = None
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._dispatcher, self._settings = destination.dispatcher, destination.settings
        self._upstream = open_upstream(
            self, worker, request, [], destination, destination.work_timeout
        )

    @property
    def succeeded(self) -> bool:
        return not self.problem and self.response.status < 400 and not self.response.grpc_status

    def on_interim(self, response: Response) -> None:
        pass

    def on_data(self, response: Response, data: bytes, last: bool) -> None:
        self.response = response
        self.body += data
        if last:
            self.done.set_result(None)
        elif len(self.body) > LARGEST_ANSWER:
            self._upstream.close()
            self.on_failure(Failure.BROKE, "its answer is over 1 MiB")

    def on_failure(self, failure: Failure, cause: str) -> None:
        judge_failure(self._dispatcher, self.worker, failure, cause)
        self.problem = problems.for_ending(Ending.WORKER_BROKE, self._settings, cause)
        self.done.set_result(None)

    def on_silence(self) -> None:
        self._upstream.close()
        self.problem = problems.for_ending(Ending.WORK_TIMEOUT, self._settings)
        self.done.set_result(None)
