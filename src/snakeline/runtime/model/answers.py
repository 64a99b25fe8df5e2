"""Write a result, a stream's item or an error in the form that its caller takes."""

import json
import re
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

from pydantic_core import PydanticSerializationError, to_json

from snakeline.client import records, values
from snakeline.client.arrays import as_array
from snakeline.client.file import File
from snakeline.client.pool_urls import without_the_host
from snakeline.client.protocol import VALUE, VALUE_STREAM
from snakeline.client.values import Buffer, Disclosure
from snakeline.error_forms import Api, api_at, fields_for, headers_for
from snakeline.runtime.model.server import Exchange

JSON = b"Content-Type: application/json\r\n"
_PROBLEM = b"Content-Type: application/problem+json\r\n"
_BYTES = b"Content-Type: application/octet-stream\r\n"
_VALUE = b"Content-Type: %b\r\n" % VALUE
LONGEST_MESSAGE = 8192
_EVENT_NAME = re.compile(r"[\w.-]+")
_TEXT = frozenset([str])


def result(value: object, accept: bytes, disclosure: Disclosure) -> tuple[bytes, list[Buffer]]:
    """Its header lines and its body."""
    if VALUE in accept:
        return _VALUE, values.Encoded(value, disclosure).buffers()
    if isinstance(value, Buffer):
        return _BYTES, [bytes(value)]
    if isinstance(value, File):
        return _file_lines(value), [value.content]
    return JSON, [as_json(value)]


class Problem(NamedTuple):
    status: int
    header_lines: bytes
    text: bytes

    @property
    def answer(self) -> tuple[int, bytes, list[Buffer]]:
        return self.status, self.header_lines, [self.text]


def problem(exchange: Exchange, status: int, code: str, detail: str, **more: object) -> Problem:
    detail, api = detail[:LONGEST_MESSAGE], _api_of(exchange)
    fields = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    fields |= fields_for(api, status, code, detail) | more
    headers = headers_for(api, exchange.request.headers.get(b"x-request-id", b""))
    lines = _PROBLEM + b"".join(b"%b: %b\r\n" % header for header in headers)
    return Problem(status, lines, without_the_host(json.dumps(fields)).encode())


def _api_of(exchange: Exchange) -> Api | None:
    return api_at(exchange.path, exchange.request.headers.items())


class StreamForm(NamedTuple):
    content_type: bytes
    item: Callable[[Any, Disclosure], list[Buffer]]
    error: Callable[[bytes], list[Buffer]]
    cut_off_after_error: bool
    """Where an error could be taken for an item, only a broken response tells the two apart."""
    end: bytes = b""
    """It follows the last item, unless there was an error."""

    @property
    def header_lines(self) -> bytes:
        return b"Content-Type: %b\r\nCache-Control: no-cache\r\n" % self.content_type


_FOR_A_PEER = StreamForm(
    VALUE_STREAM,
    lambda item, disclosure: values.frame(values.ITEM, values.Encoded(item, disclosure).buffers()),
    lambda problem: values.frame(values.ERROR, [problem]),
    False,
)
_EVENTS = StreamForm(
    b"text/event-stream",
    lambda item, _: [b"data: %b\n\n" % as_json(item)],
    lambda problem: [b"event: error\ndata: %b\n\n" % problem],
    False,
)
_LINES = StreamForm(
    b"application/x-ndjson",
    lambda item, _: [as_json(item), b"\n"],
    lambda problem: [problem, b"\n"],
    True,
)
_RAW = StreamForm(b"application/octet-stream", lambda item, _: [b"" + item], lambda _: [], True)


def _named_event(item: object, disclosure: Disclosure) -> list[Buffer]:
    """Anthropic's clients skip an event that is not named after its item's type."""
    name = item.get("type") if isinstance(item, dict) else getattr(item, "type", None)
    data = _EVENTS.item(item, disclosure)
    if isinstance(name, str) and _EVENT_NAME.fullmatch(name):
        return [b"event: %b\n" % name.encode(), *data]
    return data


def stream_form(first_item: object, exchange: Exchange) -> StreamForm:
    accept = exchange.request.headers.get(b"accept", b"")
    if VALUE in accept:
        return _FOR_A_PEER
    api = _api_of(exchange)
    if _EVENTS.content_type not in accept:
        if b"ndjson" in accept:
            return _LINES
        if isinstance(first_item, Buffer):
            return _RAW
        if api is None:  # The clients of those APIs read only events, but do not ask for them.
            return _LINES
    if api is Api.ANTHROPIC:
        return _EVENTS._replace(item=_named_event)
    has_an_end = api is Api.OPENAI and exchange.path.endswith(b"/completions")
    return _EVENTS._replace(end=b"data: [DONE]\n\n") if has_an_end else _EVENTS


def as_json(value: object) -> bytes:
    unknown = []

    def plainer(value: object) -> Any:
        if (array := as_array(value)) is not None:
            return array.tolist()
        unknown.append(value)
        raise records.unsendable(value)

    try:
        text = to_json(
            value, by_alias=True, bytes_mode="base64", inf_nan_mode="null", fallback=plainer
        )
    except PydanticSerializationError as error:
        raise (records.unsendable(unknown[0]) if unknown else error) from None
    if type(value) in records.JSON_LEAVES:
        return text
    if b'":' in text:
        _check_keys(value)
    if b"NaN" in text or b"Infinity" in text:  # A model's own config may have written these bare.
        return to_json(json.loads(text), inf_nan_mode="null")
    return text


def _check_keys(value: Any) -> None:
    """Raises TypeError for a dict such as {1: "a", "1": "b"}, of which a reader keeps one key."""
    if isinstance(value, dict):
        if not _TEXT.issuperset(map(type, value)):
            records.text_keys(value)
        items: Any = value.values()
    elif isinstance(value, list | tuple):
        items = value
    elif records.is_record(value):
        hidden = records.describe(type(value)).excluded
        items = [item for n, item in records.attributes_of(value)[0].items() if n not in hidden]
    else:
        return
    if not records.JSON_LEAVES.issuperset(map(type, items)):
        for item in items:
            if type(item) not in records.JSON_LEAVES:
                _check_keys(item)


def _file_lines(file: File) -> bytes:
    """Its name and type may be a caller's, and so may hold anything."""
    is_plain = re.fullmatch(r"[ -~]+", file.content_type)
    lines = b"Content-Type: %b\r\n" % file.content_type.encode() if is_plain else _BYTES
    named = f"; filename*=UTF-8''{quote(file.name, '', errors='replace')}" if file.name else ""
    return lines + f"Content-Disposition: attachment{named}\r\n".encode()
