"""Requests read the same however their bytes are split."""

import pytest

from snakeline.settings.schema import ServerSettings
from snakeline.wire.http1.request_reader import RequestReader
from snakeline.wire.spool import Room

STREAM = (
    b"POST /a?x=1 HTTP/1.1\r\nHost: h\r\nX-One: 1\r\nX-Empty:\r\nx-one: 2\r\n"
    b"Content-Length: 3\r\n\r\nabc"
    b"PUT /b HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"
    b"2;ext=1\r\nde\r\n1\r\nf\r\n0\r\nX-Trailer: never a header\r\n\r\n"
    b"POST /c HTTP/1.1\r\nHost: h\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
    b"HTTP2-Settings: AAMAAABk\r\nContent-Length: 2\r\n\r\ngh"
    b"\r\nGET http://other:81?q HTTP/1.1\r\nHost: h\r\n\r\n"
)


def read(data, step, **settings):
    room = Room(2**20, 0, None)
    reader = RequestReader(ServerSettings(**settings), room)
    for start in range(0, len(data), step):
        if not reader.stopped:
            reader.feed(data[start : start + step])
    room.close()
    return list(reader.requests)


@pytest.mark.parametrize("step", [1, 2, 3, 7, 50, len(STREAM)])
def test_a_stream_of_requests(step):
    seen = [
        (r.method, r.target, r.host, r.headers, r.body and r.body.read(), r.problem)
        for r in read(STREAM, step)
    ]
    repeated = [(b"X-One", b"1"), (b"X-Empty", b""), (b"x-one", b"2")]
    assert seen == [
        (b"POST", b"/a?x=1", b"h", repeated, b"abc", None),
        (b"PUT", b"/b", b"h", [], b"def", None),
        (b"POST", b"/c", b"h", [], b"gh", None),
        (b"GET", b"/?q", b"other:81", [], None, None),
    ]


@pytest.mark.parametrize("step", [1, 100, 10_000])
@pytest.mark.parametrize(("size", "status"), [(1000, None), (1001, 431)])
@pytest.mark.parametrize("more", [b"", b"Connection: keep-alive\r\n" * 3])
def test_the_head_limit_is_exact(step, size, status, more):
    frame = b"GET / HTTP/1.1\r\nHost: h\r\n" + more + b"X: %b\r\n\r\n"
    (request,) = read(frame % (b"a" * (size - len(frame) + 2)), step, head_limit="1000")
    assert (request.problem and request.problem.status) == status


CHUNKED = b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b"", b"\r\n"),
        (b"GET /", b"a"),
        (b"GET / HTTP/1.1\r\n", b"a"),
        (b"GET / HTTP/1.1\r\nX:", b" "),
        (CHUNKED, b"0"),
        (CHUNKED + b"1;", b"a"),
        (CHUNKED + b"0\r\nX: ", b"a"),
    ],
)
def test_nothing_endless_is_gathered(start, filler):
    (request,) = read(start + filler * 5000, 100, head_limit="1000")
    assert request.problem.status in (400, 431)
