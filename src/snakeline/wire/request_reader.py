"""Turn a caller's bytes into whole, unambiguous requests."""

import re
from collections import deque
from time import monotonic

from httptools import HttpParserCallbackError, HttpParserError, HttpParserUpgrade, HttpRequestParser

from snakeline.settings.schema import ServerSettings
from snakeline.settings.units import show_size
from snakeline.wire.message import (
    HOP_BY_HOP,
    Headers,
    Problem,
    Request,
    header_lines,
    tokens,
    without,
)
from snakeline.wire.spool import Room, Spool

# Headers that snakeline reads, and then writes itself or drops.
NOTED = HOP_BY_HOP | {
    b"content-length",
    b"expect",
    b"host",
    b"snakeline-timeout",
    b"trailer",
    b"x-forwarded-for",
    b"x-forwarded-host",
    b"x-forwarded-proto",
    b"x-request-id",
}
_ABSOLUTE_TARGET = re.compile(rb"https?://([^/?@]+)([/?].*|)", re.IGNORECASE)
_HOST_LETTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~%:[]"


class _Refused(Exception):
    """Leaves the parser, which has no other way to stop."""


class RequestReader:
    """Does no I/O. A bad request joins `requests` with its problem, and is the last to be read."""

    __slots__ = (
        "_headers",
        "_last_fed",
        "_noted",
        "_overhead",
        "_parser",
        "_repeats",
        "_room",
        "_span",
        "body_due",
        "current",
        "in_body",
        "leftover",
        "requests",
        "settings",
        "stopped",
    )

    def __init__(self, settings: ServerSettings, room: Room) -> None:
        self.settings = settings
        self.requests: deque[Request] = deque()  # Whole or refused, oldest first.
        self.current: Request | None = None  # Still arriving.
        self.in_body = False
        self.body_due = 0  # Bytes of a Content-Length that are yet to come.
        self.stopped = False
        self.leftover = b""  # What followed a WebSocket handshake.
        self._room = room
        self._parser = HttpRequestParser(self)
        self._headers: Headers = []
        self._noted: dict[bytes, bytes] = {}
        self._repeats = 0
        self._last_fed = 0
        self._span = 0  # At least the size of the arriving head, which is rarely worth measuring.
        # Bytes fed since the last sign of progress. The parser gathers an unfinished header
        # without telling, and would gather one for ever.
        self._overhead = 0

    @property
    def in_head(self) -> bool:
        return not self.in_body and (self.current is not None or self._overhead > 0)

    def feed(self, data: bytes) -> None:
        self._last_fed = size = len(data)
        self._overhead += size
        self._span += size
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._upgrade(data[upgrade.args[0] :])
        except HttpParserCallbackError:
            if not self.stopped:
                raise
        except HttpParserError as error:
            self.refuse(_malformed(str(error)))
        else:
            if self._overhead > self.settings.head_limit:
                self.refuse(self._head_too_large())

    def refuse(self, problem: Problem) -> None:
        """Give up on the request that is arriving, and on the connection."""
        request = self.current or Request(b"")
        request.problem = problem
        if not request.target.startswith(b"/"):
            request.target = b""  # It may be a URL with a password, which must not be logged.
        request.keep_alive = False
        request.received = request.received or monotonic()
        request.drop_body()
        self.requests.append(request)
        self._stop()

    def close(self) -> None:
        for request in (*self.requests, self.current):
            if request is not None:
                request.drop_body()
        self.requests.clear()
        self._stop()

    # The parser's callbacks

    def on_url(self, part: bytes) -> None:
        if self.current is None:
            self.current = request = Request(part)
            self._headers, self._noted = request.headers, request.noted
            self._repeats = 0
        else:
            self.current.target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        key = name.lower()
        if key not in NOTED:
            self._headers.append((name, value))
        elif key not in self._noted:
            self._noted[key] = value.rstrip()
        else:
            self._noted[key] += b", " + value.rstrip()
            self._repeats += 1

    def on_headers_complete(self) -> None:
        request, parser = self.current, self._parser
        assert request is not None
        self._overhead = 0
        request.received = monotonic()
        request.method = parser.get_method()
        request.keep_alive = parser.should_keep_alive()
        if len(request.headers) + len(request.noted) + self._repeats > self.settings.header_limit:
            limit = self.settings.header_limit
            detail = f"the request has more than {limit} headers (--header-limit)"
            raise self._refusal(Problem(431, "head_too_large", detail))
        if self._span > self.settings.head_limit and len(_head(request)) > self.settings.head_limit:
            raise self._refusal(self._head_too_large())
        self._check_addressing(request, parser.get_http_version())
        self._check_framing(request)
        connection = request.noted.get(b"connection")
        if connection is not None and connection != b"keep-alive":
            request.headers = without(request.headers, tokens(connection))
        self.in_body = True

    def on_body(self, data: bytes) -> None:
        assert self.current is not None
        body = self.current.body
        assert body is not None
        self._overhead = 0
        self.body_due -= len(data)
        if body.size + len(data) > self.settings.body_limit:
            raise self._refusal(self._body_too_large())
        if not body.append(data):
            raise self._refusal(self._no_room())

    def on_message_complete(self) -> None:
        request = self.current
        assert request is not None
        if b"upgrade" in request.noted and self._parser.should_upgrade():
            return  # The parser skipped any body; `_upgrade` comes next.
        self._overhead = self.body_due = 0
        self._span = self._last_fed
        self.in_body = False
        self.current = None
        request.complete = True
        self.requests.append(request)

    # Checks that the parser leaves to its user

    def _check_addressing(self, request: Request, version: str) -> None:
        host = request.noted.get(b"host")
        if version != "1.1":
            if version != "1.0":
                raise self._refusal(_malformed(f"HTTP/{version} is not spoken here"))
            request.is_http_1_0 = True
        elif host is None:
            raise self._refusal(_malformed("it has no Host header"))
        if not request.target.startswith(b"/"):
            if absolute := _ABSOLUTE_TARGET.fullmatch(request.target):
                host = request.noted[b"host"] = absolute[1]
                request.target = b"/" + absolute[2].removeprefix(b"/")
            elif (request.method, request.target) != (b"OPTIONS", b"*"):
                raise self._refusal(_malformed("its target is not a path"))
        if request.method == b"CONNECT":
            raise self._refusal(_malformed("CONNECT is not for this kind of proxy"))
        if host and host.translate(None, _HOST_LETTERS):
            raise self._refusal(_malformed("its Host header is repeated or invalid"))

    def _check_framing(self, request: Request) -> None:
        coding = request.noted.get(b"transfer-encoding")
        length = request.noted.get(b"content-length")
        if coding is not None:
            if coding.lower() != b"chunked" or length is not None or request.is_http_1_0:
                raise self._refusal(
                    _malformed("Transfer-Encoding must be chunked, alone, and over HTTP/1.1")
                )
            # Trailers are dropped: the body is passed on with a length, which leaves them no place.
            self._headers, self._noted = [], {}
        elif length is None:
            return
        else:
            self.body_due = int(length.lstrip(b"0") or b"0")
            if self.body_due > self.settings.body_limit:
                raise self._refusal(self._body_too_large())
            room = self._room
            if self.body_due > room.memory_limit - room.memory_used and self.body_due > room.free:
                raise self._refusal(self._no_room())
        request.body = Spool(self._room)

    def _upgrade(self, rest: bytes) -> None:
        request = self.current
        assert request is not None
        has_body = self.body_due > 0 or b"transfer-encoding" in request.noted
        wanted = tokens(request.noted.pop(b"upgrade"))
        if b"websocket" in wanted and not (has_body or request.is_http_1_0):
            request.websocket = True
            request.keep_alive = False
            self.on_message_complete()
            self._stop()
            self.leftover = rest
            return
        # Some clients offer h2c on every request. Decline by reading it again without the offer.
        self.current = None
        self.in_body = False
        self._parser = HttpRequestParser(self)
        self.feed(_head(request))
        if rest and not self.stopped:
            self.feed(rest)

    def _stop(self) -> None:
        self.stopped = True
        self.current = None
        self.in_body = False
        self._overhead = 0

    def _refusal(self, problem: Problem) -> _Refused:
        self.refuse(problem)
        return _Refused()

    def _head_too_large(self) -> Problem:
        limit = show_size(self.settings.head_limit)
        return Problem(431, "head_too_large", f"the request's head is over {limit} (--head-limit)")

    def _body_too_large(self) -> Problem:
        limit = show_size(self.settings.body_limit)
        return Problem(413, "body_too_large", f"the request's body is over {limit} (--body-limit)")

    def _no_room(self) -> Problem:
        room = self._room
        if room.disk_error:
            disk = f"the disk says: {room.disk_error} (--spill-dir)"
        else:
            disk = f"{show_size(room.disk_limit)} of disk (--body-disk)"
        memory = f"{show_size(room.memory_limit)} of memory (--body-memory)"
        return Problem(503, "no_room", f"there is no room for this body in {memory} and {disk}")


def _head(request: Request) -> bytes:
    version = b"1.0" if request.is_http_1_0 else b"1.1"
    headers = header_lines([*request.headers, *request.noted.items()])
    return b"%b %b HTTP/%b\r\n%b\r\n" % (request.method, request.target, version, headers)


def _malformed(cause: str) -> Problem:
    return Problem(400, "bad_request", f"the request is malformed: {cause}")
