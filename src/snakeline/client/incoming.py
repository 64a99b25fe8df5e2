"""Gather one HTTP message from a socket's bytes."""

from typing import Any

from snakeline.client.values import Buffer

READ_SIZE = 64 * 1024


class Incoming:
    """The rest of a large body is read straight into place: see `space`."""

    def __init__(self, parser_class: Any) -> None:
        self.parser = parser_class(self)
        self.target = b""
        self.headers: dict[bytes, bytes] = {}  # By lower-case name.
        self.body = bytearray()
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

    def release(self) -> None:
        """Break the cycle with the parser, so that a large body is freed without the collector."""
        self.parser = None

    @property
    def content_type(self) -> bytes:
        return self.headers.get(b"content-type", b"").partition(b";")[0].strip().lower()

    # From the parser

    def on_url(self, url: bytes) -> None:
        self.target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.has_head = True

    def on_body(self, data: bytes) -> None:
        self.body += data

    def on_message_complete(self) -> None:
        self.complete = True


def coalesce(buffers: list[Buffer]) -> list[Buffer]:
    """Join a small message, so that it takes one write. A large one is not copied."""
    if sum(map(len, buffers)) <= 4 * READ_SIZE or len(buffers) > 64:
        return [b"".join(buffers)]
    return [buffer for buffer in buffers if len(buffer)]
