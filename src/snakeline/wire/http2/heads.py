"""Heads as HTTP/2 writes them."""

import re
from time import monotonic

from snakeline.settings.schema import ServerSettings
from snakeline.wire import grpc, problem
from snakeline.wire.grpc_messages import Messages
from snakeline.wire.message import NOTED_IN_REQUESTS, NOTED_IN_RESPONSES, Headers, Request, Response

# A request may go on as HTTP/1.1, where a stray space or line break would make two of it.
_TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_NAME = re.compile(rb"[!#$%&'*+.^_`|~0-9a-z-]+")
_TARGET = re.compile(rb"/[!-~\x80-\xff]*")
_HOST = re.compile(rb"[!-~]*")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


def read_request(headers: Headers, settings: ServerSettings) -> Request:
    pseudo = {name: value for name, value in headers if name[:1] == b":"}
    method, target = pseudo.get(b":method", b""), pseudo.get(b":path", b"")
    valid = bool(_TOKEN.fullmatch(method) and _TARGET.fullmatch(target))
    request = Request(target if valid else b"")
    request.method = method if valid else b""
    request.received = monotonic()
    noted, crumbs = request.noted, []
    for name, value in headers[len(pseudo) :]:
        if not _NAME.fullmatch(name) or name == b"transfer-encoding" or _CONTROL.search(value):
            valid = False
        elif name in NOTED_IN_REQUESTS:
            noted[name] = noted[name] + b", " + value if name in noted else value
        elif name == b"cookie":  # HTTP/2 may split it, and HTTP/1.1 may not.
            crumbs.append(value)
        else:
            request.headers.append((name, value))
            if name == b"content-type" and grpc.is_grpc(value):
                request.messages = Messages()
    if crumbs:
        request.headers.append((b"cookie", b"; ".join(crumbs)))
    if b":authority" in pseudo:
        noted[b"host"] = pseudo[b":authority"]

    if not valid or not _HOST.fullmatch(noted.get(b"host", b"")) or method == b"CONNECT":
        request.problem = problem.malformed("its method, path, host or a header is not valid")
    elif len(headers) - len(pseudo) > settings.header_limit:
        request.problem = problem.too_many_headers(settings)
    return request


def write_request(request: Request, extra: Headers, tls: bool) -> Headers:
    fields = _lowered(request.headers + extra)
    return [
        (b":method", request.method),
        (b":scheme", b"https" if tls else b"http"),
        (b":path", request.target),
        (b":authority", next(value for name, value in fields if name == b"host")),
        (b"te", b"trailers"),
        *(field for field in fields if field[0] != b"host"),
    ]


def read_response(headers: Headers) -> Response:
    status = dict(headers).get(b":status", b"")
    response = Response(int(status) if len(status) == 3 and status.isdigit() else 502)
    response.headers = end_to_end(headers)
    return response


def write_response(response: Response) -> Headers:
    length = [] if response.length is None else [(b"content-length", response.length.strip())]
    return [(b":status", b"%d" % response.status), *_lowered(response.headers), *length]


def write_trailers(trailers: Headers) -> Headers:
    return _lowered(trailers)


def end_to_end(headers: Headers) -> Headers:
    return [
        header
        for header in headers
        if _NAME.fullmatch(header[0]) and header[0] not in NOTED_IN_RESPONSES
    ]


def _lowered(headers: Headers) -> Headers:
    return [(name.lower(), value.strip()) for name, value in headers]
