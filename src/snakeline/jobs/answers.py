"""Make a job's result of what a server answered."""

import base64
import re
from contextlib import suppress

from snakeline.jobs.encoding import as_list, decode, encode
from snakeline.jobs.job import Outcome, Status
from snakeline.wire.message import Response

_LINES = (b"application/x-ndjson", b"application/jsonl", b"application/jsonlines")
_EVENTS = b"text/event-stream"
_LINE_END = re.compile(rb"\n")
_EVENT_END = re.compile(rb"\n\n|\n\r|\r\r")  # Lines may end in LF, CRLF or CR.
_LONGEST_ERROR = 8192


class Answer:
    """JSON lines and server-sent events are a stream, whose items are also the result."""

    def __init__(self, response: Response) -> None:
        self.status = response.status
        self.size = 0
        self.error: bytes | None = None  # What a stream said before it broke off.
        types = (value for name, value in response.headers if name.lower() == b"content-type")
        self._kind = next(types, b"").partition(b";")[0].strip().lower()
        self.is_a_stream = self.status < 300 and self._kind in (*_LINES, _EVENTS)
        self._unread = bytearray()
        self._items: list[bytes] = []
        self._held: list[bytes] = []  # A line that is the error, unless another follows it.

    def feed(self, data: bytes, last: bool) -> list[bytes]:
        """Return the items that are now whole."""
        self.size += len(data)
        searched = max(len(self._unread) - 1, 0)  # The end of an event may begin before this data.
        self._unread += data
        if not self.is_a_stream:
            return []
        between = _EVENT_END if self._kind == _EVENTS else _LINE_END
        if not (last or between.search(self._unread, searched)):
            return []
        *whole, rest = between.split(bytes(self._unread) + b"\n\n" * last)
        self._unread = bytearray(rest)
        texts = map(self._data_of, whole) if self._kind == _EVENTS else whole
        items = [_as_json(text) for text in texts if text.strip() not in (b"", b"[DONE]")]
        if items and self._kind != _EVENTS:
            items = self._held + items
            self.error = _exception_in(items[-1])
            self._held = [items.pop()] if self.error else []
        self._items += items
        return items

    def outcome(self) -> Outcome:
        body = bytes(self._unread)
        if not 200 <= self.status < 300:
            return Outcome.failure(self.complaint())
        if self.error is not None:
            return Outcome(Status.FAILED, None, self.error)
        if self.is_a_stream:
            return Outcome(Status.COMPLETED, as_list(self._items))
        if self._kind.startswith(b"text/"):
            return Outcome(Status.COMPLETED, encode(body.decode(errors="replace")))
        if self._kind.endswith(b"json") or not self._kind:
            with suppress(ValueError):
                return Outcome(Status.COMPLETED, encode(decode(body or b"null")))
        return Outcome(Status.COMPLETED, encode(base64.b64encode(body).decode()))

    def complaint(self) -> str:
        said = self._unread[:_LONGEST_ERROR].decode(errors="replace")
        with suppress(ValueError, LookupError, TypeError):
            said = str(decode(bytes(self._unread))["error"])[:_LONGEST_ERROR]
        return f"the worker answered {self.status}: {said}".strip(": \n")

    def _data_of(self, event: bytes) -> bytes:
        fields = [line.partition(b":") for line in event.splitlines()]
        data = b"\n".join(value.removeprefix(b" ") for name, _, value in fields if name == b"data")
        if any((name, value.strip()) == (b"event", b"error") for name, _, value in fields):
            self.error = _exception_in(data) or _as_json(data)
            return b""
        return data


def _as_json(text: bytes) -> bytes:
    try:
        return encode(decode(text))
    except ValueError:
        return encode(text.decode(errors="replace"))


def _exception_in(item: bytes) -> bytes | None:
    """A Python model's stream ends with the problem document of what it raised."""
    with suppress(ValueError, TypeError, AttributeError):
        if b'"request_id"' in item and (problem := decode(item)).keys() >= {"title", "detail"}:
            return encode(problem["detail"])
    return None
