"""Gather one HTTP message from a socket's bytes."""

from typing import Any, Final

from snakeline.client.values import Buffer

READ_SIZE: Final = 64 * 1024
_LOWER: Final = bytes(range(256)).lower()


class Message:
    def __init__(self, target: bytes, headers: dict[bytes, bytes], body: bytearray) -> None:
        self.target = target
        self.headers = headers  # By lower-case name.
        self.body = body

    @property
    def content_type(self) -> bytes:
        given = self.headers.get(b"content-type", b"")
        if given == b"application/json":
            return given
        return given.partition(b";")[0].strip().lower()


class Incoming(Message):
    """The rest of a large body is read straight into place: see `space`."""

    def __init__(self, parser_class: Any) -> None:
        super().__init__(b"", {}, bytearray())
        self.parser = parser_class(self)
        self.has_head = False
        self.complete = False
        self._filled: int | None = None

    def space(self) -> memoryview | None:
        """Where to read the next bytes, and then call `filled`. If None, feed them to `parser`."""
        if self._filled is None:
            length = int(self.headers.get(b"content-length", 0)) if self.has_head else 0
            if length - len(self.body) <= READ_SIZE:
                return None
            start, self.body = self.body, bytearray(length)
            self.body[: len(start)] = start
            self._filled = len(start)
        return memoryview(self.body)[self._filled :]

    def filled(self, count: int) -> None:
        assert self._filled is not None
        self._filled += count
        self.complete = self._filled == len(self.body)

    def take(self) -> Message:
        """Give up the message, and begin the next. To make a parser costs as much as to use it."""
        message = Message(self.target, self.headers, self.body)
        if self._filled is not None or not self.complete:  # The parser has not seen its end.
            self.parser = type(self.parser)(self)
        self.target, self.headers, self.body = b"", {}, bytearray()
        self.has_head = self.complete = False
        self._filled = None
        return message

    def release(self) -> None:
        """Break the cycle with the parser, so that a large body is freed without the collector."""
        self.parser = None

    # From the parser

    def on_url(self, url: bytes) -> None:
        self.target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.translate(_LOWER)] = value

    def on_headers_complete(self) -> None:
        self.has_head = True

    def on_body(self, data: bytes) -> None:
        self.body += data

    def on_message_complete(self) -> None:
        self.complete = True


def size_of(buffers: list[Buffer]) -> int:
    size = 0
    for buffer in buffers:
        size += len(buffer)
    return size


def coalesce(buffers: list[Buffer]) -> list[Buffer]:
    """Join a small message, so that it takes one write. A large one is not copied."""
    if size_of(buffers) <= 4 * READ_SIZE or len(buffers) > 64:
        return [b"".join(buffers)]
    return [buffer for buffer in buffers if len(buffer)]
