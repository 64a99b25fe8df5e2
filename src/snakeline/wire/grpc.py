"""gRPC's own conventions on top of HTTP/2: statuses, timeouts and the framing of messages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import chain
from math import ceil
from typing import Final
from urllib.parse import quote

from snakeline.inflating import inflate
from snakeline.wire.problem import Problem

CONTENT_TYPE: Final = b"application/grpc"
_CONTENT_TYPES: Final = (CONTENT_TYPE, CONTENT_TYPE + b"+", CONTENT_TYPE + b";")
PREFIX_SIZE: Final = 5  # Before each message: a flag that says it is compressed, and its length.


class Status(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


_BY_TEXT: Final = {b"%d" % status: status for status in Status}
_BY_HTTP_STATUS: Final = {
    400: Status.INVALID_ARGUMENT,
    401: Status.UNAUTHENTICATED,
    403: Status.PERMISSION_DENIED,
    404: Status.NOT_FOUND,
    408: Status.DEADLINE_EXCEEDED,
    409: Status.FAILED_PRECONDITION,
    413: Status.RESOURCE_EXHAUSTED,
    429: Status.RESOURCE_EXHAUSTED,
    431: Status.RESOURCE_EXHAUSTED,
    501: Status.UNIMPLEMENTED,
    504: Status.DEADLINE_EXCEEDED,
    507: Status.RESOURCE_EXHAUSTED,
}
_TIMEOUT: Final = re.compile(rb"([0-9]{1,10})([HMSmun])")
_SECONDS: Final = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}


def is_grpc(content_type: bytes) -> bool:
    """Not gRPC-Web, which is plain HTTP."""
    return content_type == CONTENT_TYPE or content_type.lower()[:17] in _CONTENT_TYPES


def status_in(headers: Sequence[tuple[bytes, bytes]]) -> Status:
    for name, value in headers:
        if name == b"grpc-status":
            return _BY_TEXT.get(value, Status.UNKNOWN)
    return Status.UNKNOWN


def status_for(problem: Problem) -> Status:
    if problem.code == "no_route":
        return Status.UNIMPLEMENTED  # As any gRPC server says of a service that it lacks.
    return _BY_HTTP_STATUS.get(problem.status, Status.UNAVAILABLE)


def trailers(status: Status, message: str) -> list[tuple[bytes, bytes]]:
    text = quote(message, safe=" !\"#$&'()*+,/:;<=>?@[]")
    return [(b"grpc-status", b"%d" % status), (b"grpc-message", text.encode())]


def trailers_for(problem: Problem) -> list[tuple[bytes, bytes]]:
    own_code = (b"snakeline-error", problem.code.encode())
    advice = [(b"retry-after", b"%d" % problem.retry_after)] if problem.retry_after else []
    return [*trailers(status_for(problem), problem.detail), own_code, *advice]


def parse_timeout(text: bytes) -> float:
    if not (match := _TIMEOUT.fullmatch(text)):
        raise ValueError("not a gRPC timeout")
    return int(match[1]) * _SECONDS[match[2]]


def format_timeout(seconds: float) -> bytes:
    for unit in (b"m", b"S", b"H"):  # The format allows eight digits.
        if (count := ceil(seconds / _SECONDS[unit])) < 10**8:
            return b"%d%b" % (count, unit)
    return b"99999999H"


def prefix(length: int) -> bytes:
    return b"\0" + length.to_bytes(4)


def length_in(start: bytes) -> int:
    return start[1] << 24 | start[2] << 16 | start[3] << 8 | start[4]


def is_compressed(message: Iterable[bytes]) -> bool:
    return next(filter(None, message))[0] != 0


def payload(message: Iterable[bytes], limit: int) -> tuple[Iterator[bytes], bool]:
    """A framed message's content, inflated if need be, and whether it was compressed."""
    pieces, start = iter(message), b""
    while len(start) < PREFIX_SIZE:
        start += next(pieces)
    content: Iterator[bytes] = chain([start[PREFIX_SIZE:]], pieces)
    return (inflate(content, limit), True) if start[0] else (content, False)
