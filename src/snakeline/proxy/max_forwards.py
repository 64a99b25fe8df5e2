"""Max-Forwards, with which OPTIONS and TRACE ask for the answer of one proxy in a chain."""

from snakeline.proxy.own_answer import Answer, with_body
from snakeline.wire.head import header_lines
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem

BAD_COUNT = Problem(400, "bad_header", "Max-Forwards must be one whole number, as in 10")
_MOST = 999_999_999
# Any other header may hold a credential, which a page could read from the answer.
_SHOWN = (b"via", b"max-forwards", b"forwarded", b"x-forwarded-for")


def count_down(request: Request) -> Answer | None:
    """Return an answer if the request may go no further."""
    given = request.noted[b"max-forwards"].strip()
    if request.method in (b"OPTIONS", b"TRACE"):
        if not given.isdigit():
            return BAD_COUNT
        if not (digits := given.lstrip(b"0")):
            if request.method == b"TRACE":
                return with_body(_echo(request), [(b"Content-Type", b"message/http")])
            return with_body(b"", [])
        given = b"%d" % min(int(digits[:11]) - 1, _MOST)
    request.add_header(b"Max-Forwards", given)
    return None


def _echo(request: Request) -> bytes:
    shown = [(name.title(), request.noted[name]) for name in _SHOWN if name in request.noted]
    if request.host is not None:
        shown.insert(0, (b"Host", request.host))
    version = b"2" if request.is_http_2 else b"1.0" if request.is_http_1_0 else b"1.1"
    return b"TRACE %b HTTP/%b\r\n%b\r\n" % (request.target, version, header_lines(shown))
