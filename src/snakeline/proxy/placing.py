"""Work out which workers can serve an inference request: its model, and its sequence."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Final

from snakeline.core.model import (
    UNKNOWN_MODEL,
    Model,
    keepers_of_sequences,
    need_of,
    placed,
    with_version,
)
from snakeline.core.ticket import ANY_SLOT, Need, Result, Ticket
from snakeline.dispatch import open_sequences
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.dispatch.sequences import Key, Sequence
from snakeline.inference import open_inference
from snakeline.inference.open_inference import Call, Kind
from snakeline.proxy import problems
from snakeline.proxy.naming import LARGEST_JSON_READ, unreadable
from snakeline.proxy.reply import Reply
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


def place(
    dispatcher: Dispatcher, call: Call, reply: Reply, only_on: str | None = None
) -> Placing | Problem:
    """Submit its ticket before anything else happens. `only_on` names a stream's worker."""
    model = dispatcher.models.get(call.model, UNKNOWN_MODEL)
    if reply.request.tenant and _hides_its_sequence(dispatcher, call, model):
        return problems.UNCLEAR_SEQUENCE
    if call.sequence and model.takes_sequences:
        return _place_step(dispatcher, call, reply, only_on)
    return Placing(_need(dispatcher, call.model, "", only_on))


def _place_step(
    dispatcher: Dispatcher, call: Call, reply: Reply, only_on: str | None
) -> Placing | Problem:
    model, tenant = dispatcher.models.get(call.model, UNKNOWN_MODEL), reply.request.tenant
    version = open_inference.version_number(call.version) if model.configured else call.version
    key = Key(call.model, call.sequence, version)
    begun_on: LiveWorker | None = None
    if (found := open_sequences.find(dispatcher, key, call.starts)) is not None:
        if tenant and tenant != found.tenant:
            return problems.OTHERS_SEQUENCE
        key = found.key
        # A start is a new beginning, so it takes the slot from wherever that id may have had one.
        begun_on = None if call.starts else found.worker
    if tenant and call.starts:
        for other in open_sequences.disturbed_by_start(dispatcher, key):
            if other.tenant != tenant:
                return problems.OTHERS_SEQUENCE

    sequence = dispatcher.sequences.get(key)
    if not call.starts and (found is None or (sequence is not None and sequence.ending)):
        return problems.UNKNOWN_SEQUENCE
    if sequence is None:
        is_older = model.sequence_idle is not None and version in model.versions[:-1]
        need = _need(dispatcher, call.model, version if is_older else "", only_on)
        keepers = keepers_of_sequences(call.model, dispatcher.models).values()
        idle = min([each.sequence_idle or 0.0 for each in keepers] or [SEQUENCE_IDLE_IF_UNKNOWN])
        owner = tenant if found is None else found.tenant
        sequence = Sequence(dispatcher, key, need, idle, owner, reply.record.hints, begun_on)
    return Placing(sequence.step_need, sequence, call.ends)


def _need(dispatcher: Dispatcher, name: str, older_version: str, only_on: str | None) -> Need:
    if dispatcher.model_manager is not None:
        need = placed(name)
    elif name in dispatcher.models:
        need = need_of(with_version(name, older_version) if older_version else name)
    else:  # A model that no worker has listed goes to any, which will answer for itself.
        need = ANY_SLOT
    return need if only_on is None else Need(need.claims, only_on, follow_up=True)


def _hides_its_sequence(dispatcher: Dispatcher, call: Call, model: Model) -> bool:
    """Whether the worker might find a sequence in it that snakeline cannot see, or check."""
    if call.sequence:
        return "\0" in f"{call.model}{call.sequence}"  # Triton reads only up to there.
    if not model.parts:
        return model.needs_sequence_id
    keepers = keepers_of_sequences(call.model, dispatcher.models).values()
    return any(each.needs_sequence_id for each in keepers)


def place_request(destination: Destination, reply: Reply, path: bytes) -> Placing | Problem:
    """For an inference request that is not part of a stream."""
    call = read_call(destination, reply.request, path)
    return call if isinstance(call, Problem) else place(destination.dispatcher, call, reply)


def may_be_in_a_sequence(destination: Destination, request: Request, path: bytes) -> bool:
    models = destination.dispatcher.models
    kind = open_inference.kind_of(request.method, path, request.messages is not None)
    if kind is not Kind.INFER:
        return kind is Kind.INFER_STREAM and any(each.sequence_idle for each in models.values())
    call = read_call(destination, request, path)
    if isinstance(call, Problem):
        return True
    return bool(call.sequence or keepers_of_sequences(call.model, models))


def read_call(destination: Destination, request: Request, path: bytes) -> Call | Problem:
    if request.messages is None:
        return _read_http(destination.dispatcher, request, path)
    if request.messages.waiting:
        return read_message(destination, request, request.messages.waiting[0])
    return unreadable("the call has no message")


def model_asked_about(destination: Destination, request: Request, path: bytes) -> str | None:
    """For a question about one model, which only a worker that has it can answer."""
    if request.messages is None:
        return open_inference.call_at(path).model if path.startswith(b"/v2/models/") else None
    kind = open_inference.kind_of(request.method, path, grpc=True)
    if kind is not Kind.ABOUT_MODEL or not request.messages.waiting:
        return None
    call = read_message(destination, request, request.messages.waiting[0])
    return None if isinstance(call, Problem) else call.model


def read_message(destination: Destination, request: Request, message: Spool) -> Call | Problem:
    try:
        content, compressed = grpc.payload(message, destination.body_limit)
        head_only = compressed
        if compressed and request.tenant:  # It may name another's sequence after its tensors.
            head_only = not any(m.sequence_idle for m in destination.dispatcher.models.values())
        return open_inference.read_request(content, head_only)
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
