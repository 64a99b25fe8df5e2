"""Make a request name the model that its header or an alias has chosen."""

import json
import re
from urllib.parse import quote

from snakeline.inference import protobuf
from snakeline.proxy.inspection import OTHER, Facts
from snakeline.proxy.naming import MODEL_HEADERS, unreadable
from snakeline.proxy.routing import Destination
from snakeline.wire import grpc
from snakeline.wire.message import Request, without
from snakeline.wire.problem import Problem, no_room
from snakeline.wire.spool import Room, Spool

_TEXT_OR_INFINITY = re.compile(r'("(?:[^"\\]++|\\.)*+")|Infinity')


def name_the_model(destination: Destination, request: Request, facts: Facts) -> Problem | None:
    name, room = facts.model, destination.body_room
    if facts.kind is OTHER:
        request.headers = without(request.headers, set(MODEL_HEADERS))
        if name.isascii() or request.messages is None:  # HTTP/2 takes only ASCII.
            request.headers.append((b"Snakeline-Model", name.encode()))
        if facts.document is not None:
            return rename_in_json(request, facts.document, name, room)
    elif name != facts.call.model:
        if request.messages is not None:
            return rename_in_message(request, name, room, destination.body_limit)
        rename_in_path(request, name)
    return None


def rename_in_path(request: Request, name: str) -> None:
    path, mark, query = request.target.partition(b"?")
    segments = path.split(b"/")
    segments[3] = quote(name, safe="").encode()
    request.target = b"/".join(segments) + mark + query


def rename_in_json(
    request: Request, document: dict[str, object], name: str, room: Room
) -> Problem | None:
    if request.body is None or document["model"] == name:
        return None
    request.body.clear()
    fits = request.body.append(_as_json(document | {"model": name}).encode())
    return None if fits else no_room(room)


def rename_in_message(request: Request, name: str, room: Room, limit: int) -> Problem | None:
    assert request.messages is not None
    field = protobuf.encode(1, name.encode())  # In protobuf the last value of a field wins.
    renamed = extended(request.messages.waiting[0], field, room, limit)
    if isinstance(renamed, Problem):
        return renamed
    request.messages.waiting[0] = renamed
    return None


def extended(message: Spool, fields: bytes, room: Room, limit: int) -> Spool | Problem:
    """The gRPC message with more fields at its end. The original is used up."""
    longer = Spool(room)
    try:
        size = sum(map(len, grpc.payload(message, limit)[0])) + len(fields)
        for pieces in ([grpc.prefix(size)], grpc.payload(message, limit)[0], [fields]):
            if not all(map(longer.append, pieces)):
                longer.clear()
                return no_room(room)
    except ValueError as error:
        return unreadable(error)
    finally:
        message.clear()
    return longer


def _as_json(document: dict[str, object]) -> str:
    """A number too large for a float must not come out as Infinity, which is not JSON."""
    text = json.dumps(document)
    if "Infinity" not in text:
        return text
    return _TEXT_OR_INFINITY.sub(lambda match: match[1] or "1e999", text)
