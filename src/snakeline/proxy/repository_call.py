"""Callers' own calls to load, unload and ask after a model, in a pool that places its models.

They are answered from placement's records, which would be wrong if the workers acted on them.
"""

import asyncio
import json
from time import monotonic

from snakeline.core.reasons import Ending
from snakeline.dispatch.model_manager import ModelManager, ModelRefused
from snakeline.inference import protobuf
from snakeline.inference.protobuf import Field
from snakeline.proxy import problems
from snakeline.proxy.inspection import Facts
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination
from snakeline.wire import grpc
from snakeline.wire.alarm import Alarm
from snakeline.wire.message import Response
from snakeline.wire.problem import Problem

_WITH_PARTS = "unload_dependents"
_PARAMETER = {1: Field("key", bytes), 2: Field("value", {1: Field("bool", int)})}
_PARAMETERS = {3: Field("parameters", _PARAMETER, repeated=True)}
_HAS_PARAMETERS = Problem(
    400,
    "bad_message",
    "this pool loads its models on demand, each time from the repository, so a load or unload "
    f"takes no parameter but {_WITH_PARTS}; publish the configuration or files there",
)
_LARGEST_BODY = 2**16  # A larger one carries a configuration, or files.


class RepositoryCall:
    def __init__(
        self, reply: Reply, destination: Destination, deadline: float, facts: Facts
    ) -> None:
        assert destination.dispatcher.model_manager is not None
        self._manager: ModelManager = destination.dispatcher.model_manager
        self._reply = reply
        self._destination = destination
        self._deadline = deadline
        self._verb = facts.verb
        self._name = facts.problem or facts.model

    def begin(self) -> None:
        too_late = problems.for_ending(Ending.DEADLINE, self._destination.settings)
        alarm = Alarm(lambda: self.caller_left(too_late))
        with_parts = self._with_parts()
        self._reply.request.drop_body()
        self._task = asyncio.create_task(self._answer(self._name, with_parts))
        self._task.add_done_callback(lambda _: alarm.discard())
        alarm.set(self._deadline)

    def caller_left(self, problem: Problem | None = None) -> None:
        self._task.cancel()
        self._reply.lose(problem)

    def caller_caught_up(self) -> None: ...

    def caller_sent_more(self) -> None: ...

    def _with_parts(self) -> bool | Problem:
        """Whether an ensemble's parts are to be unloaded with it."""
        body = self._reply.request.body
        if body is not None and body.size > _LARGEST_BODY:
            return _HAS_PARAMETERS
        try:
            parameters = {} if self._verb == "ready" else self._parameters()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return Problem(400, "bad_message", f"the {self._verb}'s parameters cannot be read")
        return _HAS_PARAMETERS if parameters.keys() - {_WITH_PARTS} else any(parameters.values())

    def _parameters(self) -> dict[str, object]:
        request = self._reply.request
        if request.messages is not None:
            content, _ = grpc.payload(request.messages.waiting[0], self._destination.body_limit)
            entries = protobuf.decode(content, _PARAMETERS).get("parameters", ())
            return {each["key"].decode(): each.get("value", {}).get("bool") for each in entries}
        if request.body is None or not request.body.size:
            return {}
        return dict(json.loads(request.body.read()).get("parameters") or {})

    async def _answer(self, name: str | Problem, with_parts: bool | Problem) -> None:
        problem: Problem | None
        if isinstance(name, Problem):
            problem = name
        elif isinstance(with_parts, Problem):
            problem = with_parts
        else:
            problem = await self._act(name, with_parts)
        # Over gRPC, a model that cannot be loaded is not ready, and the question has not failed.
        is_asked = self._verb == "ready" and self._reply.request.messages is not None
        if problem is not None and not (is_asked and problem.status >= 500):
            self._reply.fail(problem)
            return
        response, body = Response(200, b"OK"), b""
        if self._reply.request.messages is None:
            response.length = b"0"
        else:
            message = protobuf.encode(1, True) if is_asked and problem is None else b""
            body = grpc.prefix(len(message)) + message
            response.headers = [(b"content-type", grpc.CONTENT_TYPE)]
            response.grpc_status = grpc.Status.OK
            response.trailers = grpc.trailers(grpc.Status.OK, "")
        if self._reply.caller is not None:
            self._reply.send(response, body, True)

    async def _act(self, name: str, with_parts: bool) -> Problem | None:
        """A model counts as ready if a request for it would be served."""
        model_manager = self._manager
        try:
            if self._verb == "load":
                await model_manager.load(name)
            elif not await model_manager.exists(name):
                return problems.about_model(Ending.UNKNOWN_MODEL, model_manager, name)
        except ModelRefused as refusal:
            usual = problems.for_ending(refusal.ending, self._destination.settings)
            return problems.about_model(refusal.ending, model_manager, name) or usual
        if self._verb == "unload" and not model_manager.unload(name, with_parts):
            detail = (
                f"model {name!r} is pinned, or is part of an ensemble that is, and stays loaded"
            )
            return Problem(409, "model_pinned", detail)
        if self._verb == "ready" and (
            ending := model_manager.placement.refusal_for(name, monotonic())
        ):
            return problems.about_model(ending, model_manager, name)
        return None
