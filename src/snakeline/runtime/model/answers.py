"""Write a result, a stream's item or an error in the form that its caller takes."""

import json
import re
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

from pydantic_core import PydanticSerializationError, to_json

from snakeline.client import values
from snakeline.client.errors import InvalidInput, ModelError
from snakeline.client.file import File
from snakeline.client.protocol import VALUE, VALUE_STREAM
from snakeline.client.values import Buffer

JSON = b"Content-Type: application/json\r\n"
PROBLEM = b"Content-Type: application/problem+json\r\n"
_BYTES = b"Content-Type: application/octet-stream\r\n"
_VALUE = b"Content-Type: %b\r\n" % VALUE
LONGEST_MESSAGE = 8192


def result(value: object, accept: bytes) -> tuple[bytes, list[Buffer]]:
    """Its header lines and its body."""
    if VALUE in accept:
        return _VALUE, values.Encoded(value).buffers()
    if isinstance(value, Buffer):
        return _BYTES, [bytes(value)]
    if isinstance(value, File):
        return _file_lines(value), [value.content]
    return JSON, [_as_json(value)]


def problem(status: int, detail: str, **more: object) -> bytes:
    detail = detail[:LONGEST_MESSAGE]
    title = HTTPStatus(status).phrase
    fields = {"title": title, "status": status, "detail": detail, "error": detail, **more}
    return json.dumps(fields).encode()


def failure(error: BaseException, request_id: str) -> tuple[int, bytes]:
    if isinstance(error, InvalidInput):
        return 422, problem(422, str(error), fields=error.fields, request_id=request_id)
    name = type(error).__name__
    try:
        message = str(error)[:LONGEST_MESSAGE]
    except Exception:
        message = ""
    if isinstance(error, ModelError) and error.type_name:  # From a pool that this one called.
        name, message = error.type_name, error.message
    detail = f"{name}: {message}" if message else name
    return 500, problem(500, detail, exception=name, message=message, request_id=request_id)


class StreamForm(NamedTuple):
    content_type: bytes
    item: Callable[[Any], list[Buffer]]
    error: Callable[[bytes], list[Buffer]]
    cut_off_after_error: bool
    """Where an error could be taken for an item, only a broken response tells the two apart."""

    @property
    def header_lines(self) -> bytes:
        return b"Content-Type: %b\r\nCache-Control: no-cache\r\n" % self.content_type


_FOR_A_PEER = StreamForm(
    VALUE_STREAM,
    lambda item: values.frame(values.ITEM, values.Encoded(item).buffers()),
    lambda problem: values.frame(values.ERROR, [problem]),
    False,
)
_EVENTS = StreamForm(
    b"text/event-stream",
    lambda item: [b"data: %b\n\n" % _as_json(item)],
    lambda problem: [b"event: error\ndata: %b\n\n" % problem],
    False,
)
_LINES = StreamForm(
    b"application/x-ndjson",
    lambda item: [_as_json(item), b"\n"],
    lambda problem: [problem, b"\n"],
    True,
)
_RAW = StreamForm(b"application/octet-stream", lambda item: [b"" + item], lambda _: [], True)


def stream_form(first_item: object, accept: bytes) -> StreamForm:
    if VALUE in accept:
        return _FOR_A_PEER
    if _EVENTS.content_type in accept:
        return _EVENTS
    return _RAW if isinstance(first_item, Buffer) and b"ndjson" not in accept else _LINES


def _as_json(value: object) -> bytes:
    unknown = []

    def plainer(value: object) -> Any:
        if (array := values.as_array(value)) is not None:
            return array.tolist()
        unknown.append(value)
        raise values.unsendable(value)

    try:
        return to_json(
            value, by_alias=True, bytes_mode="base64", inf_nan_mode="null", fallback=plainer
        )
    except PydanticSerializationError as error:
        raise (values.unsendable(unknown[0]) if unknown else error) from None


def _file_lines(file: File) -> bytes:
    """Its name and type may be a caller's, and so may hold anything."""
    is_plain = re.fullmatch(r"[ -~]+", file.content_type)
    lines = b"Content-Type: %b\r\n" % file.content_type.encode() if is_plain else _BYTES
    named = f"; filename*=UTF-8''{quote(file.name, '', errors='replace')}" if file.name else ""
    return lines + f"Content-Disposition: attachment{named}\r\n".encode()
