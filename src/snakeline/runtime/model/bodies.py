"""Read a call's arguments from its request, in whichever form they came."""

import codecs
import json
from contextlib import suppress
from math import inf
from typing import Any, Literal, get_args, get_origin
from urllib.parse import parse_qsl

from snakeline.client import values
from snakeline.client.errors import InvalidInput
from snakeline.client.file import File
from snakeline.client.incoming import Incoming
from snakeline.client.protocol import VALUE
from snakeline.runtime.model.arrays import is_array
from snakeline.runtime.model.parameters import Parameters, choices, invalid, item_of
from snakeline.runtime.model.peers import arguments_from_a_peer, refuse_text_for_bytes
from snakeline.runtime.model.server import Exchange

MOST_FORM_FIELDS = 1000
_FORM = b"application/x-www-form-urlencoded"
_UNSAID = (b"", b"text/plain", _FORM)  # What clients put on JSON when they are not told better.
_Fields = list[tuple[str, str | File]]


def arguments_in(exchange: Exchange, parameters: Parameters, is_owner: bool) -> dict[str, Any]:
    """Raises InvalidInput."""
    if b"snakeline-model" not in exchange.request.headers or parameters.with_model is parameters:
        return _arguments_in(exchange, parameters, is_owner, _query_of(exchange))
    query = [each for each in _query_of(exchange) if each[0] != "model"]
    arguments = _arguments_in(exchange, parameters.with_model, is_owner, query)
    arguments.pop("model", None)
    return arguments


def _query_of(exchange: Exchange) -> _Fields:
    return _parse_query(exchange.query) if exchange.query else []


def _arguments_in(
    exchange: Exchange, parameters: Parameters, is_owner: bool, fields: _Fields
) -> dict[str, Any]:
    request = exchange.request
    kind, body = request.content_type, request.body
    request.body = bytearray()
    if kind == VALUE:
        return arguments_from_a_peer(body, parameters, is_owner)
    if kind.endswith((b"/json", b"+json")) or (kind in _UNSAID and _is_json(body, parameters)):
        if twice := [name for name, _ in fields if body and name in parameters.hints]:
            raise invalid(dict.fromkeys(twice, "With a JSON body it goes there, not in the query"))
        if parameters.with_bytes and VALUE in request.headers.get(b"accept", b""):
            with suppress(ValueError, RecursionError):
                refuse_text_for_bytes(json.loads(body), parameters)
        if body:
            return parameters.check_json(_as_utf8(body))
        kind = b""

    if kind == b"multipart/form-data":
        fields += _parse_multipart(request.headers[b"content-type"], body)
    elif len(parameters.files) == 1 and (body or kind not in _UNSAID):
        content_type = request.headers.get(b"content-type", b"application/octet-stream")
        fields.append((parameters.files[0], File(bytes(body), "", content_type.decode("latin-1"))))
    elif kind == _FORM and b"=" in body:
        fields += _parse_query(bytes(body))
    elif body:
        wanted = ", ".join(parameters.hints) or "nothing"
        raise InvalidInput(f"the body must be a JSON object, or a form, with {wanted}")
    return parameters.check(_from_form(fields, parameters))


def spare_body(request: Incoming) -> bytearray:
    """The body, safe from what is done to its arguments. Only a peer's arrays share its memory."""
    is_shared = request.content_type == VALUE and values.may_hold(request.body, "array")
    return request.body.copy() if is_shared else request.body


def _is_json(body: bytearray, parameters: Parameters) -> bool:
    """Whether a body of no stated type holds the arguments, and is not itself the one file."""
    start = body[:256].decode(json.detect_encoding(body[:4]), errors="ignore")
    if not start.lstrip().startswith("{"):
        return False
    if len(parameters.files) != 1:
        return True
    try:
        keys = json.loads(body).keys()
    except (ValueError, RecursionError):
        return False
    return bool(parameters.files[0] in keys or keys <= parameters.hints.keys())


def _as_utf8(body: bytearray) -> bytes | bytearray:
    """A file sent as it was saved may have a byte order mark, or be in UTF-16."""
    if body[0] == 123 and body[1:2] != b"\0":  # Nearly all start with a plain brace.
        return body
    try:
        return codecs.decode(body, json.detect_encoding(body[:4])).encode()
    except UnicodeError:
        raise InvalidInput("the body is not JSON in UTF-8") from None


def _parse_query(query: bytes) -> _Fields:
    try:
        pairs = parse_qsl(query.decode(), True, errors="strict", max_num_fields=MOST_FORM_FIELDS)
    except ValueError as error:
        raise InvalidInput(f"the form or query cannot be read: {error}") from None
    return list(pairs)


def _parse_multipart(content_type: bytes, body: bytearray) -> _Fields:
    from python_multipart import multipart

    fields: _Fields = []
    ended = []

    def add(part: Any) -> None:
        if len(fields) == MOST_FORM_FIELDS:
            raise ValueError(f"it has over {MOST_FORM_FIELDS} parts")
        fields.append((part.field_name.decode(), _value_of(part)))

    try:
        if not (boundary := multipart.parse_options_header(content_type)[1].get(b"boundary")):
            raise ValueError("its Content-Type names no boundary")
        in_memory = {"MAX_MEMORY_FILE_SIZE": inf}
        multipart.FormParser(
            "multipart/form-data", add, add, lambda: ended.append(True), boundary, config=in_memory
        ).write(bytes(body))
        if not ended:
            raise ValueError("it is cut short")
    except ValueError as error:
        raise InvalidInput(f"the form cannot be read: {error}") from None
    return fields


def _value_of(part: Any) -> str | File:
    if hasattr(part, "file_name"):
        name, kind = part.file_name.decode(errors="replace"), part.content_type
        return File(part.file_object.getvalue(), name, kind or "application/octet-stream")
    try:
        return str(part.value, "utf-8")
    except UnicodeError:
        return File(part.value)


def _from_form(fields: _Fields, parameters: Parameters) -> dict[str, Any]:
    grouped: dict[str, list[str | File]] = {}
    for name, value in fields:
        grouped.setdefault(name, []).append(value)
    given = {}
    for name, found in grouped.items():
        hint = parameters.hints.get(name, Any)
        item = None if hint is Any else item_of(hint)
        is_a_json_list = len(found) == 1 and str(found[0]).startswith("[")
        if len(found) > 1 or (item is not None and not is_a_json_list):
            given[name] = [_form_value(each, item or Any) for each in found]
        else:
            given[name] = _form_value(found[0], hint)
    return given


def _form_value(value: str | File, hint: Any) -> Any:
    """A form has only text, so anything that is not to be text is read as JSON."""
    allowed = choices(hint)
    if isinstance(value, File):
        return value.content if bytes in allowed or Any in allowed else value
    if bytes in allowed or File in allowed:
        return value.encode()
    if any(map(_is_text, allowed)) and not any(map(is_array, allowed)):
        return value
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        return value
    # pydantic reads a number from text itself, and a path or a date may look like one.
    is_literal = any(get_origin(each) is Literal for each in allowed)
    return parsed if is_literal or not isinstance(parsed, int | float) else value


def _is_text(hint: Any) -> bool:
    if get_origin(hint) is Literal:
        return any(isinstance(each, str) for each in get_args(hint))
    return hint is Any or (isinstance(hint, type) and issubclass(hint, str))
