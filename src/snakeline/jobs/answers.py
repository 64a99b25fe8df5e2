"""Make a job's result of what a server answered."""

import base64
import codecs
import re
from contextlib import suppress
from email.message import Message
from functools import lru_cache

from snakeline.jobs.encoding import checked, decode, encode, strict, text_of
from snakeline.jobs.job import Outcome, Status
from snakeline.jobs.memory import SMALL, add_to_spool
from snakeline.wire.message import Response
from snakeline.wire.spool import Room, Spool

_LINES = (b"application/x-ndjson", b"application/jsonl", b"application/jsonlines")
_EVENTS = b"text/event-stream"
_LINE_END = re.compile(rb"\n")
_EVENT_END = re.compile(rb"\n\n|\n\r|\r\r")  # Lines may end in LF, CRLF or CR.
_FIELD = re.compile(rb"(data|event|id|retry)[:\r\n]|:")
_LONGEST_FIELD = len("event:")
_DONE = "[DONE]"  # OpenAI's servers end a stream with this.
_LONGEST_ERROR = 8192


class Answer:
    """JSON lines and server-sent events are a stream, whose items are also the result."""

    def __init__(self, response: Response, room: Room) -> None:
        self.status = response.status
        self.size = 0
        types = (value for name, value in response.headers if name.lower() == b"content-type")
        content_type = next(types, b"")
        self._kind = content_type.partition(b";")[0].strip().lower()
        self._charset = _charset_in(content_type)
        self._is_a_stream = self.status < 300 and self._kind in (*_LINES, _EVENTS)
        self._may_be_bare_text = self._is_a_stream and self._kind == _EVENTS
        self._body = Spool(room)  # Of a stream, its items with commas between them.
        self._unread = bytearray()
        self._error: bytes | None = None
        self._ending: str | None = None  # It ends the stream, or is an item if another follows it.

    @property
    def error(self) -> bytes | None:
        """Why a stream has failed, even if it then broke off."""
        return self._error or _exception_in(self._ending or "")

    def feed(self, data: bytes, last: bool) -> list[bytes]:
        """Return the items that are now whole."""
        self.size += len(data)
        if not self._is_a_stream:
            add_to_spool(self._body, data)
            return []
        searched = max(len(self._unread) - 1, 0)  # The end of an event may begin before this data.
        self._unread += data
        if self._may_be_bare_text:  # BentoML calls a generator's text events, but sends no fields.
            start = self._unread.removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n")
            if len(start) < _LONGEST_FIELD and not last:
                return []
            self._may_be_bare_text, searched = False, 0
            if start and not _FIELD.match(start):
                self._is_a_stream = False
                add_to_spool(self._body, bytes(self._unread))
                return []
        between = _EVENT_END if self._kind == _EVENTS else _LINE_END
        if not (last or between.search(self._unread, searched)):
            return []
        *whole, rest = between.split(bytes(self._unread) + b"\n\n" * last)
        self._unread = bytearray(rest)
        items = [item for part in whole for item in self._items_in(part)]
        if items:
            add_to_spool(self._body, b"," * bool(self._body.size) + b",".join(items))
        return items

    def outcome(self) -> Outcome:
        if not 200 <= self.status < 300:
            return Outcome.failure(self.error_text())
        if error := self.error:
            return Outcome(Status.FAILED, None, error)
        if self._is_a_stream:
            return Outcome(Status.COMPLETED, b"".join([b"[", *self._body, b"]"]))
        body = self._body.read()
        if self._kind.startswith(b"text/"):
            text = self._text(body)
            if text is None:
                return Outcome(Status.FAILED, None, self._error)
            return Outcome(Status.COMPLETED, encode(text))
        if self._kind.endswith(b"json") or not self._kind:
            with suppress(ValueError, LookupError):
                text = body.decode(self._charset) if self._charset else text_of(body)
                document = checked(text.removeprefix("\ufeff") or "null")
                return Outcome(Status.COMPLETED, strict(document))
        return Outcome(Status.COMPLETED, b'"%b"' % base64.b64encode(body))

    def error_text(self) -> str:
        start = bytearray()
        for piece in self._body:
            start += piece[: SMALL - len(start)]
        said = self._text(bytes(start)) or start.decode(errors="backslashreplace")
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            said = str(decode(said.encode())["error"])
        return f"the worker answered {self.status}: {said[:_LONGEST_ERROR]}".strip(": \n")

    def close(self) -> None:
        self._body.clear()

    def _items_in(self, part: bytes) -> list[bytes]:
        """The part is one line, or one event."""
        if self._error is not None:
            return []
        part = part.removeprefix(codecs.BOM_UTF8)
        if self._kind == _EVENTS:
            text = self._data_of(part)
        else:
            text = self._text(part.removesuffix(b"\r")) if part.strip() else None
        if text is None:
            return []
        texts = [] if self._ending is None else [self._ending]
        may_end = text == _DONE or (self._kind != _EVENTS and _exception_in(text) is not None)
        self._ending = text if may_end else None
        return [self._as_json(each) for each in (texts if may_end else [*texts, text])]

    def _data_of(self, event: bytes) -> str | None:
        fields = [line.partition(b":") for line in event.splitlines()]
        lines = [value.removeprefix(b" ") for name, _, value in fields if name == b"data"]
        text = self._text(b"\n".join(lines))
        is_error = any((name, value.strip()) == (b"event", b"error") for name, _, value in fields)
        if is_error and text is not None:
            self._error = _exception_in(text) or self._as_json(text)
        return text if lines and not is_error else None

    def _as_json(self, text: str) -> bytes:
        """An event's data stays text, as the token 3.10 must, unless it is a JSON object."""
        with suppress(ValueError):
            if self._kind != _EVENTS or text.startswith("{"):
                return strict(checked(text))
        return encode(text)

    def _text(self, data: bytes) -> str | None:
        """None if it is not text after all, which fails the job."""
        charset = self._charset or "utf-8"
        try:
            return data.decode(charset)
        except (ValueError, LookupError) as error:
            self._error = encode(
                f"the worker's answer is not text in {charset[:40]}: {error}"[:400]
            )
            return None


@lru_cache
def _charset_in(content_type: bytes) -> str | None:
    message = Message()
    message["Content-Type"] = content_type.decode("latin-1")
    return message.get_content_charset()


def _exception_in(text: str) -> bytes | None:
    """A Python model's stream ends with the problem document of what it raised."""
    with suppress(ValueError, RecursionError):
        problem = decode(text.encode()) if '"request_id"' in text else None
        if isinstance(problem, dict) and problem.keys() >= {"title", "detail"}:
            return strict(encode(problem["detail"]))
    return None
