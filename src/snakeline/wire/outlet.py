"""Put small writes off until the loop has handled all the sockets that are ready.

Writing to them all in a row wakes each peer once instead of once for each message, and leaves the
processor's caches to Python meanwhile. Under load that saves a tenth of a request's cost.
"""

import asyncio
from collections.abc import Callable
from typing import Final

from snakeline.log import log

LARGEST_DEFERRED: Final = 16 * 1024

_WAITING: Final[list["Outlet"]] = []


class Outlet:
    """Call `flush` before using the transport in any other way."""

    def __init__(
        self, transport: asyncio.Transport, source: Callable[[], bytes] | None = None
    ) -> None:
        """Either call `write`, or give a `source` that returns what to send."""
        self.pending = b""
        self._transport = transport
        self._write, self._is_closing = transport.write, transport.is_closing  # Looked up once.
        self._loop = asyncio.get_running_loop()  # Each look for it makes a system call.
        self._source = source
        self._has_ended = False
        self._is_waiting = False
        self._size = 0

    def write(self, data: bytes) -> None:
        self.pending = self.pending + data if len(self.pending) else data
        self.expect(len(data))

    def expect(self, size: int) -> None:
        """Note that about `size` more bytes are due."""
        if not self._is_waiting:
            if not _WAITING:
                self._loop.call_soon(flush_all)
            _WAITING.append(self)
            self._is_waiting = True
        self._size += size
        if self._size > LARGEST_DEFERRED:
            self.flush()

    def flush(self) -> None:
        data = self.pending if self._source is None else self._source()
        self.pending, self._size, self._is_waiting = b"", 0, False
        if len(data) and not (self._has_ended or self._is_closing()):
            self._write(data)

    def end(self) -> None:
        """Close the writing half, where that can be done. Whatever comes later is dropped."""
        self.flush()
        self._has_ended = True
        if self._transport.can_write_eof() and not self._transport.is_closing():
            self._transport.write_eof()


def flush_all() -> None:
    outlets = _WAITING.copy()
    _WAITING.clear()
    for outlet in outlets:
        try:
            outlet.flush()
        except Exception:  # One connection's fault must not strand the others' bytes.
            log.exception("internal error in writing to a connection")
