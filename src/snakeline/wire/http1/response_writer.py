"""Frame a response for the caller that asked for it."""

from typing import Final

from snakeline.wire.message import Headers, Request, Response, header_lines

CONTINUE: Final = b"HTTP/1.1 100 Continue\r\n\r\n"


def head(response: Response, framing: bytes = b"") -> bytes:
    headers = header_lines(response.headers)
    return b"HTTP/1.1 %d %b\r\n%b%b\r\n" % (response.status, response.reason, headers, framing)


def choose_framing(request: Request, response: Response) -> tuple[bytes, bool]:
    """The headers that say where the body ends and what follows, and whether it is chunked.

    Clears `request.keep_alive` if only closing can mark the end.
    """
    framing, chunked = b"", False
    if response.length is not None:
        framing = b"Content-Length: %b\r\n" % response.length
    elif response.has_body and request.is_http_1_0:
        request.keep_alive = False
    elif response.has_body:
        framing, chunked = b"Transfer-Encoding: chunked\r\n", True
    if not request.keep_alive:
        framing += b"Connection: close\r\n"
    elif request.is_http_1_0:
        framing += b"Connection: keep-alive\r\n"
    if response.upgrade:
        framing += b"Connection: Upgrade\r\nUpgrade: %b\r\n" % response.upgrade
    return framing, chunked


def chunk(data: bytes, last: bool, trailers: Headers | None) -> bytes:
    framed = b"%x\r\n%b\r\n" % (len(data), data) if data else b""
    return b"%b0\r\n%b\r\n" % (framed, header_lines(trailers or [])) if last else framed
