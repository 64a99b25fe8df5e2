"""Requests to a pool that loads its models on demand."""

import asyncio
from dataclasses import replace

from snakeline.core.model import placed
from snakeline.core.ticket import ANY_SLOT, NO_SLOT, UNSENT, Ending, Lease
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.dispatch.model_manager import ModelManager
from snakeline.inference import open_inference
from snakeline.inference.open_inference import Call, Kind
from snakeline.proxy import naming, placing, problems
from snakeline.proxy.placing import Placing
from snakeline.proxy.queued import QueuedRequest
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination
from snakeline.settings.values import is_model_name
from snakeline.wire.grpc import Status
from snakeline.wire.message import Request, Response
from snakeline.wire.problem import Problem

MOST_CHECKS = 3  # Each of its copies may have been lost.
_LARGEST_REFUSAL = 64 * 1024


def place(destination: Destination, reply: Reply, path: bytes, kind: Kind) -> Placing | Problem:
    """A request that names no model goes to any worker."""
    request, model_manager, room = (
        reply.request,
        destination.dispatcher.model_manager,
        destination.body_room,
    )
    assert model_manager is not None
    given = naming.in_headers(request)
    if isinstance(given, Problem):
        return given
    if kind in (Kind.INFER, Kind.ABOUT_MODEL):
        call = placing.read_call(destination, request, path)
        return call if isinstance(call, Problem) else place_call(destination, reply, call, kind)

    need = destination.methods.get(path, ANY_SLOT)
    is_python = path in destination.methods  # Its worker goes by the header, and the body is input.
    document = None if given and is_python else naming.json_naming_a_model(request)
    if not (name := given or (str(document["model"]) if document else None)):
        return placing.for_need(need)
    if not is_model_name(name := model_manager.resolve(name)):
        return problems.NOT_A_MODELS_NAME
    if (
        document
        and not is_python
        and (problem := naming.rename_in_json(request, document, name, room))
    ):
        return problem
    naming.tell_worker(request, name)
    return Placing(placed(name, need))


def place_call(
    destination: Destination, reply: Reply, call: Call, kind: Kind = Kind.INFER
) -> Placing | Problem:
    """For the Open Inference Protocol, where a header's name replaces the request's own."""
    request, model_manager = reply.request, destination.dispatcher.model_manager
    assert model_manager is not None
    given = naming.in_headers(request)
    if isinstance(given, Problem):
        return given
    name = model_manager.resolve(given or call.model)
    if not name and kind is Kind.ABOUT_MODEL:
        return placing.ANYWHERE  # The statistics of all.
    if not is_model_name(name):
        return problems.NOT_A_MODELS_NAME
    if name != call.model and request.messages is None:
        naming.rename_in_path(request, name)
    elif name != call.model:
        room, limit = destination.body_room, destination.body_limit
        if problem := naming.rename_in_message(request, name, room, limit):
            return problem
    if kind is Kind.ABOUT_MODEL:
        return Placing(placed(name, NO_SLOT))
    return placing.place(destination.dispatcher, replace(call, model=name), reply)


def kind_of(request: Request, path: bytes) -> Kind:
    kind = open_inference.kind_of(request.method, path, request.messages is not None)
    return Kind.ABOUT_MODEL if open_inference.asks_about_a_model(request.method, path) else kind


class PlacedRequest(QueuedRequest):
    """If its worker turns out to have lost the model, it waits for another load."""

    def begin(self) -> None:
        self._refusal = b""
        self._checks_left = MOST_CHECKS
        self.reply.model = self._ticket.need.model
        super().begin()

    @property
    def _manager(self) -> ModelManager:
        model_manager = self._destination.dispatcher.model_manager
        assert model_manager is not None
        return model_manager

    def start(self, lease: Lease, worker: LiveWorker) -> None:
        reply, load = self.reply, self._manager.placement.load_for(lease)
        reply.load_time = load[1] - max(load[0], self._ticket.arrived) if load else 0.0
        if load:
            reply.record.load = load
        super().start(lease, worker)

    def on_data(self, response: Response, data: bytes, last: bool) -> None:
        is_absent = response.status == 404 or response.grpc_status is Status.NOT_FOUND
        if not is_absent or not self._checks_left or self.reply.status or not self._can_resend():
            super().on_data(response, data, last)
            return
        self._refusal += data
        if last:
            self._upstream = None
            self._checking = asyncio.create_task(self._check(response))  # Kept from the collector.
        elif len(self._refusal) > _LARGEST_REFUSAL:
            self._checks_left = 0
            super().on_data(response, self._refusal, False)

    async def _check(self, response: Response) -> None:
        lease, name = self._lease, self._ticket.need.model
        assert name is not None
        if lease is None or not isinstance(lease.worker, LiveWorker):
            return
        self._checks_left -= 1
        lost = await self._manager.executor.has_lost(lease.worker, name)
        if self._lease is not lease:
            return  # It was written off meanwhile.
        if lost and self.reply.caller is not None and self._can_resend():
            if (messages := self.reply.request.messages) is not None:
                messages.rewind()
            self._refusal = b""
            self._finish(UNSENT)
        else:
            super().on_data(response, self._refusal, True)

    def _go_on_alone(self, streaming: bool) -> None:
        if self._lease is None or self._upstream is not None:  # Else `_check` will end it.
            super()._go_on_alone(streaming)

    def _can_resend(self) -> bool:
        messages = self.reply.request.messages
        return messages is None or (messages.can_rewind and messages.ended)

    def _problem_for(self, ending: Ending) -> Problem:
        name = self._ticket.need.model or ""
        return problems.about_model(ending, self._manager, name) or super()._problem_for(ending)

    def _note_wait(self) -> None:
        super()._note_wait()
        self.reply.load_time = 0.0
