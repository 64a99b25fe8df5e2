"""Put one small question of snakeline's own to a worker, on a connection of its own."""

import asyncio
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote_to_bytes

from snakeline.settings.address import Address
from snakeline.wire import grpc
from snakeline.wire.dial import open_stream
from snakeline.wire.http1.response_reader import BadResponse, ResponseReader
from snakeline.wire.http2.engine import STREAM_WINDOW, Http2Error, Limits, new_engine
from snakeline.wire.message import Headers

USER_AGENT = b"snakeline-probe"
MOST_READ = 16 * 2**20


class Asker:
    """Its methods raise OSError, which TimeoutError is one of, if no connection can be had."""

    def __init__(self, timeout: float, authority: Path | None) -> None:
        self.timeout = timeout
        self._authority = authority

    async def connect(self, address: Address) -> None:
        async with asyncio.timeout(self.timeout):
            (await open_stream(address, self._authority, address.grpc))[0].abort()

    async def http(self, address: Address, route: str, json: bytes = b"") -> tuple[int, bytes]:
        """GET, or POST the JSON. The status is 0 if the connection ended without one."""
        method = b"POST" if json else b"GET"
        body = b"Content-Type: application/json\r\nContent-Length: %d\r\n" % len(json)
        request = (
            b"%b %b HTTP/1.1\r\nHost: %b\r\nUser-Agent: %b\r\nConnection: close\r\n%b\r\n%b"
            % (
                *(method, route.encode(), address.authority.encode(), USER_AGENT),
                *(body if json else b"", json),
            )
        )
        async with asyncio.timeout(self.timeout):
            transport, reader = await open_stream(address, self._authority)
            answer, size = ResponseReader(), 0
            try:
                transport.write(request)
                # Read to the end: hanging up early fills some servers' logs with errors.
                with suppress(ConnectionError, BadResponse):
                    while not answer.complete and size < MOST_READ:
                        if not (data := await reader.read(2**16)):
                            break
                        size += len(data)
                        answer.feed(data)
            finally:
                transport.abort()
                answer.close()
        return answer.response.status if answer.response else 0, b"".join(answer.pieces)

    async def call(
        self, address: Address, method: str, message: bytes = b""
    ) -> tuple[grpc.Status | None, bytes]:
        """A unary call. The status is None if the connection ended without one.

        With a failure's status comes its message.
        """
        call = _Call()
        engine = new_engine(True, Limits(1, 2**20))
        stream = engine.open_stream(
            [
                (b":method", b"POST"),
                (b":scheme", b"https" if address.tls else b"http"),
                (b":path", method.encode()),
                (b":authority", address.authority.encode()),
                (b"content-type", grpc.CONTENT_TYPE),
                (b"te", b"trailers"),
                (b"user-agent", USER_AGENT),
            ]
        )
        engine.send_data(stream, grpc.prefix(len(message)) + message)
        engine.end_stream(stream)
        engine.grant(stream, MOST_READ - STREAM_WINDOW)
        async with asyncio.timeout(self.timeout):
            transport, reader = await open_stream(address, self._authority, http2=True)
            try:
                with suppress(ConnectionError, Http2Error):
                    while not call.done:
                        transport.write(engine.take_output())
                        if not (data := await reader.read(2**16)):
                            break
                        engine.feed(data, call)
            finally:
                transport.abort()
        if call.status:
            return call.status, call.complaint
        return call.status, b"".join(call.pieces)[grpc.PREFIX_SIZE :]


class _Call:
    def __init__(self) -> None:
        self.status: grpc.Status | None = None
        self.pieces: list[bytes] = []
        self.complaint = b""
        self.done = False

    def on_headers(self, stream: int, headers: Headers, end: bool) -> None:
        if end:
            self.status, self.done = grpc.status_in(headers), True
            self.complaint = unquote_to_bytes(dict(headers).get(b"grpc-message", b""))

    def on_body(self, stream: int, data: bytes, end: bool) -> None:
        self.pieces.append(data)
        self.done = end

    def on_reset(self, stream: int, code: int) -> None:
        self.done = True

    def on_window(self) -> None: ...

    def on_settings(self) -> None: ...

    def on_goaway(self, last_stream: int) -> None: ...

    def on_chatter(self) -> None: ...
