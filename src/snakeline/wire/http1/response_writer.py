"""Frame a response for the caller that asked for it."""

from typing import Final

from librt.strings import BytesWriter

from snakeline.wire.bytes_ops import scratch, write_number
from snakeline.wire.head import Headers, header_lines
from snakeline.wire.message import Request, Response

CONTINUE: Final = b"HTTP/1.1 100 Continue\r\n\r\n"
_LARGEST_COPIED: Final = 16 * 1024
_SHORT_SIZES: Final = [b"%x\r\n" % size for size in range(1024)]


def head(response: Response, more_lines: bytes = b"") -> bytes:
    """For a response that has no body to frame."""
    out = _begin(response)
    out.write(more_lines)
    out.write(b"\r\n")
    return out.getvalue()


def is_chunked(request: Request, response: Response) -> bool:
    return response.length is None and response.has_body and not request.is_http_1_0


def head_and_body(request: Request, response: Response, data: bytes) -> bytes:
    """Clears `request.keep_alive` if only closing can mark the body's end."""
    out = _begin(response)
    if response.length is not None:
        out.write(b"Content-Length: ")
        out.write(response.length)
        out.write(b"\r\n")
    elif is_chunked(request, response):
        out.write(b"Transfer-Encoding: chunked\r\n")
    elif response.has_body:
        request.keep_alive = False
    if not request.keep_alive:
        out.write(b"Connection: close\r\n")
    elif request.is_http_1_0:
        out.write(b"Connection: keep-alive\r\n")
    if response.upgrade:
        out.write(b"Connection: Upgrade\r\nUpgrade: %b\r\n" % response.upgrade)
    out.write(b"\r\n")
    if len(data) > _LARGEST_COPIED:  # The buffer would stay that large.
        return out.getvalue() + data
    out.write(data)
    return out.getvalue()


def chunk(data: bytes, last: bool, trailers: Headers | None) -> bytes:
    size = len(data)
    if size >= len(_SHORT_SIZES):
        data = b"%x\r\n%b\r\n" % (size, data)
    elif size:
        data = b"%b%b\r\n" % (_SHORT_SIZES[size], data)
    return b"%b0\r\n%b\r\n" % (data, header_lines(trailers or [])) if last else data


def _begin(response: Response) -> BytesWriter:
    out = scratch()
    out.write(b"HTTP/1.1 ")
    write_number(out, response.status)
    out.write(b" ")
    out.write(response.reason)
    out.write(b"\r\n")
    response.write_headers(out)
    return out
