"""Callers' own calls to load, unload and ask after a model, in a pool that places its models.

They are answered from placement's books, since passing them on would put those in the wrong.
"""

import asyncio
from urllib.parse import unquote

from snakeline.core.ticket import Ending
from snakeline.dispatch.steward import ModelRefused, Steward
from snakeline.inference import protobuf
from snakeline.inference.protobuf import Field
from snakeline.proxy import naming, problems
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination
from snakeline.settings.values import is_model_name
from snakeline.wire import grpc
from snakeline.wire.alarm import Alarm
from snakeline.wire.message import Response
from snakeline.wire.problem import Problem


class RepositoryCall:
    def __init__(
        self, reply: Reply, destination: Destination, deadline: float, verb: str, segment: bytes
    ) -> None:
        """`verb` is load, unload or ready. Over HTTP, `segment` of the path names the model."""
        assert destination.dispatcher.steward is not None
        self._steward: Steward = destination.dispatcher.steward
        self._reply = reply
        self._destination = destination
        self._deadline = deadline
        self._verb = verb
        self._segment = segment

    def begin(self) -> None:
        too_late = problems.for_ending(Ending.DEADLINE, self._destination.settings)
        alarm = Alarm(lambda: self.caller_left(too_late))
        name = self._name()
        self._reply.request.drop_body()
        self._task = asyncio.create_task(self._answer(name))
        self._task.add_done_callback(lambda _: alarm.discard())
        alarm.set(self._deadline)

    def caller_left(self, problem: Problem | None = None) -> None:
        self._task.cancel()
        self._reply.lose(problem)

    def caller_caught_up(self) -> None: ...

    def caller_sent_more(self) -> None: ...

    def _name(self) -> str | Problem:
        request = self._reply.request
        if given := naming.in_headers(request):
            return given
        if request.messages is None:
            return unquote(self._segment.decode(errors="replace"))
        schema = {1 if self._verb == "ready" else 2: Field("name", bytes)}
        try:
            content, _ = grpc.payload(request.messages.waiting[0], self._destination.body_limit)
            return str(protobuf.decode(content, schema).get("name", b"").decode())
        except (ValueError, IndexError) as error:
            return naming.unreadable(error)

    async def _answer(self, name: str | Problem) -> None:
        problem = (
            name if isinstance(name, Problem) else await self._act(self._steward.resolve(name))
        )
        if problem is not None:
            self._reply.fail(problem)
            return
        response, body = Response(200, b"OK"), b""
        if self._reply.request.messages is None:
            response.length = b"0"
        else:
            message = protobuf.encode(1, True) if self._verb == "ready" else b""
            body = grpc.prefix(len(message)) + message
            response.headers = [(b"content-type", grpc.CONTENT_TYPE)]
            response.grpc_status = grpc.Status.OK
            response.trailers = grpc.trailers(grpc.Status.OK, "")
        if self._reply.caller is not None:
            self._reply.send(response, body, True)

    async def _act(self, name: str) -> Problem | None:
        """A model counts as ready if a request for it would be served."""
        steward = self._steward
        if not is_model_name(name):
            return problems.NOT_A_MODELS_NAME
        try:
            if self._verb == "load":
                await steward.load(name)
            elif not await steward.exists(name):
                return problems.about_model(Ending.UNKNOWN_MODEL, steward, name)
        except ModelRefused as refusal:
            usual = problems.for_ending(refusal.ending, self._destination.settings)
            return problems.about_model(refusal.ending, steward, name) or usual
        if self._verb == "unload" and not steward.unload(name):
            return Problem(409, "model_pinned", f"model {name!r} is pinned, and stays loaded")
        return None
