"""Requests and responses, apart from how they were framed."""

from dataclasses import dataclass

from snakeline.wire.spool import Spool

Headers = list[tuple[bytes, bytes]]


@dataclass(frozen=True, slots=True)
class Problem:
    """An error of snakeline's own."""

    status: int
    code: str
    detail: str


class Request:
    __slots__ = (
        "body",
        "complete",
        "headers",
        "is_http_1_0",
        "keep_alive",
        "method",
        "noted",
        "problem",
        "received",
        "target",
        "websocket",
    )

    def __init__(self, target: bytes) -> None:
        self.method = b""
        self.target = target
        self.headers: Headers = []  # To be passed on: as written, in order.
        self.noted: dict[bytes, bytes] = {}  # Held back for snakeline to read; by lower-case name.
        self.body: Spool | None = None
        self.received = 0.0  # When its head had arrived.
        self.is_http_1_0 = False
        self.keep_alive = False
        self.websocket = False
        self.complete = False
        self.problem: Problem | None = None  # Set if it must be refused.

    def drop_body(self) -> None:
        if self.body is not None:
            self.body.clear()


class Response:
    __slots__ = ("has_body", "headers", "length", "reason", "status", "trailers")

    def __init__(self, status: int = 0, reason: bytes = b"") -> None:
        self.status = status
        self.reason = reason
        self.headers: Headers = []  # End-to-end only.
        self.length: bytes | None = None  # Its Content-Length; a HEAD's answer has one too.
        self.has_body = True
        self.trailers: Headers | None = None


HOP_BY_HOP = frozenset(
    (
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"transfer-encoding",
        b"upgrade",
    )
)


def tokens(value: bytes) -> set[bytes]:
    return {token.strip() for token in value.lower().split(b",")}


def without(headers: Headers, names: set[bytes]) -> Headers:
    return [header for header in headers if header[0].lower() not in names]


def header_lines(headers: Headers) -> bytes:
    return b"\r\n".join(map(b": ".join, headers)) + b"\r\n" if headers else b""
