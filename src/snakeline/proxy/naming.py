"""Find which model a request names, and make it name another."""

import base64
import json
import re
from urllib.parse import quote

from snakeline.inference import protobuf
from snakeline.wire import grpc
from snakeline.wire.message import Request, without
from snakeline.wire.problem import Problem, no_room
from snakeline.wire.spool import Room, Spool

LARGEST_JSON_READ = 16 * 2**20
OWN_HEADER = b"snakeline-model"
# The first that is there wins. The others are ModelMesh's.
_HEADERS = (OWN_HEADER, b"mm-vmodel-id", b"mm-vmodel-id-bin", b"mm-model-id", b"mm-model-id-bin")
_TEXT_OR_INFINITY = re.compile(r'("(?:[^"\\]++|\\.)*+")|Infinity')


def in_headers(request: Request) -> str | Problem | None:
    given = {name.lower(): value for name, value in request.headers if name.lower() in _HEADERS}
    for header in _HEADERS if given else ():
        if value := given.get(header, b"").strip():
            try:
                is_binary = header.endswith(b"-bin")
                return (_from_base64(value) if is_binary else value).decode()
            except ValueError:
                return Problem(400, "bad_header", f"{header.decode()} is not a name in UTF-8")
    return None


def json_naming_a_model(request: Request) -> dict[str, object] | None:
    """The body, if it is an object with a `model`, as OpenAI's are."""
    document = json_object(request, LARGEST_JSON_READ, (b'"model"',))
    return document if document and isinstance(document.get("model"), str) else None


def json_object(
    request: Request, largest: int, marks: tuple[bytes, ...]
) -> dict[str, object] | None:
    """The body, if it is one. It is not parsed unless it holds one of the marks."""
    body = request.body
    if body is None or not 0 < body.size <= largest:
        return None
    if not next(filter(None, map(bytes.lstrip, body)), b"").startswith(b"{"):
        return None
    text = body.read()
    try:
        return dict(json.loads(text)) if any(mark in text for mark in marks) else None
    except (ValueError, RecursionError):
        return None


def tell_worker(request: Request, name: str) -> None:
    """HTTP/2 takes only ASCII, and a gRPC message names its model itself."""
    request.headers = without(request.headers, set(_HEADERS))
    if name.isascii() or request.messages is None:
        request.headers.append((b"Snakeline-Model", name.encode()))


def rename_in_path(request: Request, name: str) -> None:
    path, mark, query = request.target.partition(b"?")
    segments = path.split(b"/")
    segments[3] = quote(name, safe="").encode()
    request.target = b"/".join(segments) + mark + query


def rename_in_json(
    request: Request, document: dict[str, object], name: str, room: Room
) -> Problem | None:
    assert request.body is not None
    if document["model"] == name:
        return None
    request.body.clear()
    fits = request.body.append(_as_json(document | {"model": name}).encode())
    return None if fits else no_room(room)


def rename_in_message(request: Request, name: str, room: Room, limit: int) -> Problem | None:
    assert request.messages is not None
    # In protobuf the last value of a field wins.
    field = protobuf.encode(1, name.encode())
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


def unreadable(cause: object) -> Problem:
    return Problem(400, "bad_message", f"the inference request cannot be read: {cause}")


def _from_base64(value: bytes) -> bytes:
    """gRPC lets the padding be left off."""
    digits = value.rstrip(b"=")
    return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)


def _as_json(document: dict[str, object]) -> str:
    """A number too large for a float must not come out as Infinity, which is not JSON."""
    text = json.dumps(document)
    if "Infinity" not in text:
        return text
    return _TEXT_OR_INFINITY.sub(lambda match: match[1] or "1e999", text)
