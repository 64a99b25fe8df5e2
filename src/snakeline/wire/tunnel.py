"""Carry a WebSocket's bytes both ways, unread."""

from __future__ import annotations

import asyncio
from math import inf

from snakeline.clock import monotonic
from snakeline.wire.alarm import Alarm


def join(
    first: tuple[asyncio.Transport, bytes],
    second: tuple[asyncio.Transport, bytes],
    stall_timeout: float,
) -> None:
    """Join two connections, each given with what was read ahead on it, until either closes.

    Each one's former protocol still hears when it is lost.
    """
    near, far = _End(first[0], stall_timeout), _End(second[0], stall_timeout)
    near.other, far.other = far, near
    near.data_received(first[1])
    far.data_received(second[1])


class _End(asyncio.Protocol):
    other: _End

    def __init__(self, transport: asyncio.Transport, stall_timeout: float) -> None:
        self._transport = transport
        self._former = transport.get_protocol()
        self._stall_timeout = stall_timeout
        self._stall = Alarm(transport.abort)
        transport.set_protocol(self)
        transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if not self.other._transport.is_closing():
            self.other._transport.write(data)

    def pause_writing(self) -> None:
        self._stall.set(monotonic() + self._stall_timeout)
        if not self.other._transport.is_closing():
            self.other._transport.pause_reading()

    def resume_writing(self) -> None:
        if not self.other._transport.is_closing():
            self._stall.when = inf
            self.other._transport.resume_reading()

    def eof_received(self) -> None:
        self._close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stall.discard()
        self.other._close()
        del self.other  # Else the two are a cycle for the garbage collector.
        self._former.connection_lost(exc)

    def _close(self) -> None:
        self._stall.set(monotonic() + self._stall_timeout)  # Closing waits for unsent bytes.
        self._transport.close()
