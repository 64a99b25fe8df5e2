"""What both ends of an HTTP/2 connection share: moving bytes within the windows."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from typing import cast

from snakeline.wire.head import Headers
from snakeline.wire.http2.engine import STREAM_WINDOW, Code, Engine, Http2Error, Limits, new_engine
from snakeline.wire.outlet import Outlet


class Connection(asyncio.Protocol, ABC):
    def __init__(self, client: bool, limits: Limits) -> None:
        self.engine: Engine = new_engine(client, limits)
        self.streams: dict[int, Stream] = {}
        self.closed = False
        self._transport: asyncio.Transport
        self._outlet: Outlet
        self._blocked = False
        self._held_up: dict[Stream, None] = {}  # Those with more to send, in turn.
        self._window_opened = False

    @abstractmethod
    def on_headers(self, stream: int, headers: Headers, end: bool) -> None: ...

    @abstractmethod
    def on_settings(self) -> None: ...

    @abstractmethod
    def _break(self, cause: str) -> None:
        """The peer has broken the protocol."""

    def on_body(self, stream: int, data: bytes, end: bool) -> None:
        if known := self.streams.get(stream):
            known.received += len(data)
            known.on_body(data, end)

    def on_reset(self, stream: int, code: int) -> None:
        if known := self.streams.get(stream):
            known.on_reset(code)

    def on_window(self) -> None:
        self._window_opened = True

    def on_goaway(self, last_stream: int) -> None:
        """A GOAWAY is about streams that snakeline opened, so one from a caller means nothing."""

    def on_chatter(self) -> None:
        """A worker may send any number of such frames."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._outlet = Outlet(self._transport, self.engine.take_output)
        self.flush()

    def data_received(self, data: bytes) -> None:
        if self.closed:
            return
        try:
            self.engine.feed(data, self)
        except Http2Error as error:
            self._break(str(error))
            return
        if self._window_opened:
            self._window_opened = False
            self._pump_held_up()
        self.flush(len(data))  # What is read may call for as much in answer, as pings do.

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked = False
        self._pump_held_up()

    def flush(self, size: int = 0) -> None:
        """Have the engine's output sent soon, or at once if that may be much."""
        self._outlet.expect(size)

    def flush_now(self) -> None:
        if not self.closed:
            self._outlet.flush()

    def send_some(self, stream: Stream, data: bytes | memoryview) -> int:
        """If nothing can be sent now, the stream is pumped again when that may have changed."""
        sent = 0 if self._blocked or self.closed else self.engine.send_data(stream.id, data)
        if sent:
            self.flush(sent)
        else:
            self._held_up[stream] = None
        return sent

    def forget(self, stream: Stream, code: Code) -> None:
        """The code is sent only if the peer still thinks that the stream is open."""
        self._held_up.pop(stream, None)
        if self.streams.pop(stream.id, None) and not self.closed:
            self.engine.reset(stream.id, code)
            self.flush()

    def _pump_held_up(self) -> None:
        for stream in list(self._held_up):
            if self._blocked:
                return  # The rest stay ahead of those that have had their turn.
            if self._held_up.pop(stream, False) is None:
                stream.pump()


class Stream(ABC):
    def __init__(self, connection: Connection, id_: int = 0) -> None:
        self.id = id_
        self.received = 0  # Bytes for which the peer has not been given window again.
        self._connection = connection
        self._piece = b""
        self._sent = 0  # Of that piece.
        self._pumping = False

    @abstractmethod
    def on_body(self, data: bytes, end: bool) -> None: ...

    @abstractmethod
    def on_reset(self, code: int) -> None: ...

    @abstractmethod
    def _next_piece(self) -> bytes | None: ...

    @abstractmethod
    def _pumped(self, progress: bool) -> None:
        """`pump` has sent all that it can. If `_piece` is empty, that was everything."""

    def pump(self) -> None:
        if self._pumping:
            return
        self._pumping, progress = True, False
        while True:
            if self._piece:
                rest = memoryview(self._piece)[self._sent :] if self._sent else self._piece
                sent = self._connection.send_some(self, rest)
                if not sent:
                    break
                self._sent, progress = self._sent + sent, True
                if self._sent >= len(self._piece):
                    self._piece, self._sent = b"", 0
            elif (piece := self._next_piece()) is not None:
                self._piece = piece
            else:
                break
        self._pumping = False
        self._pumped(progress)

    def _grant(self) -> None:
        if self.received >= STREAM_WINDOW // 4 and not self._connection.closed:
            self._connection.engine.grant(self.id, self.received)
            self._connection.flush()
            self.received = 0
