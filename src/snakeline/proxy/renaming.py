"""Make a request name the model that its header or an alias has chosen."""

import json
from urllib.parse import quote

from snakeline.inference import protobuf
from snakeline.json_text import writing
from snakeline.json_text.outline import Value
from snakeline.pacing import STEP, Steps
from snakeline.proxy.inspection import OTHER, Facts
from snakeline.proxy.naming import MODEL_HEADERS, unreadable
from snakeline.proxy.routing import Destination
from snakeline.wire import grpc
from snakeline.wire.message import Request, without
from snakeline.wire.problem import Problem, no_room
from snakeline.wire.spool import Room, Spool


def rename_in_head(request: Request, facts: Facts) -> None:
    name = facts.model
    if facts.kind is OTHER:
        request.headers = without(request.headers, set(MODEL_HEADERS))
        if name.isascii() or request.messages is None:  # HTTP/2 takes only ASCII.
            request.headers.append((b"Snakeline-Model", name.encode()))
    elif name != facts.call.model and request.messages is None:
        rename_in_path(request, name)


def rename_in_content(
    destination: Destination, request: Request, facts: Facts, content: Spool
) -> Steps[Problem | None]:
    """The content is as it was until the first step has ended."""
    name, room = facts.model, destination.body_room
    if facts.kind is OTHER:
        if facts.document is not None and name != facts.written:
            return (yield from rename_in_json(content, facts.document, name, room))
    elif name != facts.call.model and request.messages is not None:
        return (yield from rename_in_message(content, name, room, destination.body_limit))
    return None


def rename_in_path(request: Request, name: str) -> None:
    path, mark, query = request.target.partition(b"?")
    segments = path.split(b"/")
    segments[3] = quote(name, safe="").encode()
    request.target = b"/".join(segments) + mark + query


def rename_in_json(body: Spool, document: Value, name: str, room: Room) -> Steps[Problem | None]:
    pieces = writing.with_member(document, "model", json.dumps(name).encode())
    is_large = body.size > STEP
    if is_large:
        yield
    body.clear()
    fits = True
    try:
        for piece in pieces if is_large else [b"".join(pieces)]:
            fits = body.append(piece) and fits
            if is_large:
                yield
    except ValueError as error:  # It is nested to the very limit, and the stack is now deeper.
        return unreadable(error)
    return None if fits else no_room(room)


def rename_in_message(message: Spool, name: str, room: Room, limit: int) -> Steps[Problem | None]:
    field = protobuf.encode(1, name.encode())  # In protobuf the last value of a field wins.
    return (yield from inflate(message, room, limit)) or extend(message, field, room)


def inflate(message: Spool, room: Room, limit: int) -> Steps[Problem | None]:
    """Undo any compression of a gRPC message. It is changed only in the last step."""
    content, is_compressed = grpc.payload(message, limit)
    if not is_compressed:
        return None
    plain = Spool(room)
    try:
        plain.append(grpc.prefix(0))
        for piece in content:
            if not plain.append(piece):
                return no_room(room)
            if plain.size > STEP or message.size > STEP:
                yield
        plain.replace_start(grpc.prefix(plain.size - grpc.PREFIX_SIZE))
        message.take_over(plain)
    except ValueError as error:
        return unreadable(error)
    finally:
        plain.clear()
    return None


def extend(message: Spool, fields: bytes, room: Room) -> Problem | None:
    """Add fields at the end of a gRPC message that is not compressed."""
    fits = message.append(fields)
    message.replace_start(grpc.prefix(message.size - grpc.PREFIX_SIZE))
    return None if fits else no_room(room)
