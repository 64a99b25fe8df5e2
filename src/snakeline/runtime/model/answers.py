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

JSON = b"Content-Type: application/json\r\n"
PROBLEM = b"Content-Type: application/problem+json\r\n"
_BYTES = b"Content-Type: application/octet-stream\r\n"
_VALUE = b"Content-Type: %b\r\n" % VALUE
LONGEST_MESSAGE = 8192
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


def problem(status: int, detail: str, **more: object) -> bytes:
    detail = detail[:LONGEST_MESSAGE]
    title = HTTPStatus(status).phrase
    fields = {"title": title, "status": status, "detail": detail, "error": detail, **more}
    return without_the_host(json.dumps(fields)).encode()


class StreamForm(NamedTuple):
    content_type: bytes
    item: Callable[[Any, Disclosure], list[Buffer]]
    error: Callable[[bytes], list[Buffer]]
    cut_off_after_error: bool
    """Where an error could be taken for an item, only a broken response tells the two apart."""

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


def stream_form(first_item: object, accept: bytes) -> StreamForm:
    if VALUE in accept:
        return _FOR_A_PEER
    if _EVENTS.content_type in accept:
        return _EVENTS
    return _RAW if isinstance(first_item, Buffer) and b"ndjson" not in accept else _LINES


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
