"""Work out which workers can serve an inference request: its model, and its sequence."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Final

from snakeline.core.model import UNKNOWN_MODEL, need_of, placed
from snakeline.core.ticket import ANY_SLOT, Need, Result, Ticket
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.sequences import Sequence
from snakeline.inference import open_inference
from snakeline.inference.open_inference import Call, Kind
from snakeline.proxy import problems
from snakeline.proxy.naming import LARGEST_JSON_READ, unreadable
from snakeline.proxy.routing import Destination
from snakeline.wire import grpc
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem
from snakeline.wire.spool import Spool

SEQUENCE_IDLE_IF_UNKNOWN: Final = 60.0


@dataclass(frozen=True, slots=True)
class Placing:
    need: Need = ANY_SLOT
    sequence: Sequence | None = None
    ends_sequence: bool = False

    def submit(self, dispatcher: Dispatcher, ticket: Ticket) -> None:
        if self.sequence is None:
            dispatcher.submit(ticket)
        else:
            self.sequence.submit(ticket, self.ends_sequence)

    def over(self, ticket: Ticket, result: Result | None) -> None:
        if self.sequence is not None:
            self.sequence.step_over(ticket, result)


ANYWHERE: Final = Placing()
for_need = lru_cache(Placing)  # Looking one up is quicker than making it.


def place(dispatcher: Dispatcher, call: Call, only_on: str | None = None) -> Placing | Problem:
    """Submit its ticket before anything else happens. `only_on` names a stream's worker."""
    known = dispatcher.models.get(call.model)
    model = known or UNKNOWN_MODEL
    # A model that no worker has listed goes to any, which will answer for itself.
    need = need_of(call.model) if known else ANY_SLOT
    if dispatcher.steward is not None:
        need = placed(call.model)
    if only_on is not None:
        need = Need(need.claims, only_on, follow_up=True)
    if not (call.sequence and model.takes_sequences):
        return Placing(need)

    key = (call.model, call.sequence)
    sequence = dispatcher.sequences.get(key)
    # A start is a new beginning, so it takes the slot from wherever that id may have had one.
    may_go_on = sequence is None and not call.starts
    begun_on = dispatcher.group.worker_of(key) if dispatcher.group and may_go_on else None
    if not (call.starts or begun_on) and (sequence is None or sequence.ending):
        return problems.UNKNOWN_SEQUENCE
    if sequence is None:
        idle = model.sequence_idle or SEQUENCE_IDLE_IF_UNKNOWN
        sequence = Sequence(dispatcher, key, need, idle, begun_on)
    return Placing(sequence.step_need, sequence, call.ends)


def place_request(destination: Destination, request: Request, path: bytes) -> Placing | Problem:
    """For an inference request that is not part of a stream."""
    call = read_call(destination, request, path)
    return call if isinstance(call, Problem) else place(destination.dispatcher, call)


def read_call(destination: Destination, request: Request, path: bytes) -> Call | Problem:
    if request.messages is None:
        return _read_http(destination.dispatcher, request, path)
    if request.messages.waiting:
        return read_message(request.messages.waiting[0], destination.body_limit)
    return unreadable("the call has no message")


def model_asked_about(request: Request, path: bytes, body_limit: int) -> str | None:
    """For a question about one model, which only a worker that has it can answer."""
    if request.messages is None:
        return open_inference.call_at(path).model if path.startswith(b"/v2/models/") else None
    kind = open_inference.kind_of(request.method, path, grpc=True)
    if kind is not Kind.ABOUT_MODEL or not request.messages.waiting:
        return None
    call = read_message(request.messages.waiting[0], body_limit)
    return None if isinstance(call, Problem) else call.model


def read_message(message: Spool, body_limit: int) -> Call | Problem:
    try:
        content, compressed = grpc.payload(message, body_limit)
        return open_inference.read_request(content, head_only=compressed)
    except ValueError as error:
        return unreadable(error)


def _read_http(dispatcher: Dispatcher, request: Request, path: bytes) -> Call | Problem:
    """Only a sequence is in the body, which is not read unless it may hold one."""
    call = open_inference.call_at(path)
    model = dispatcher.models.get(call.model, UNKNOWN_MODEL)
    if request.body is None or not model.takes_sequences:
        return call
    headers = {name.lower(): value.strip() for name, value in request.headers}
    pieces = iter(request.body)
    if headers.get(b"content-encoding", b"").lower() in (b"gzip", b"deflate"):
        pieces = grpc.inflate(pieces, 2 * LARGEST_JSON_READ)
    stated = headers.get(b"inference-header-content-length", b"")  # Binary tensors follow it.
    length = int(stated) if stated.isdigit() and len(stated) < 16 else LARGEST_JSON_READ + 1

    document = bytearray()
    with suppress(ValueError):  # A worker may forgive a fault that follows the JSON.
        for piece in pieces:
            document += piece[: length - len(document)]
            if len(document) >= min(length, LARGEST_JSON_READ + 1):
                break
    if len(document) > LARGEST_JSON_READ:
        return problems.JSON_TOO_LARGE if model.sequence_idle else call
    return open_inference.with_json(call, bytes(document)) if b'"sequence_id"' in document else call
