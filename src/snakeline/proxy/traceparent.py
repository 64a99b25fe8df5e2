"""Join a caller's trace, and pass it on. Without --otlp the header is left alone."""

import re
from collections.abc import Callable, Sequence
from random import getrandbits

from snakeline.core.record import Trace
from snakeline.wire.head import Header, Headers, without

Sampler = Callable[[int, bool | None], bool]
"""Says whether to export a trace, from its id and its parent's decision, if it has one."""

_NAME = b"traceparent"
# A later version may add fields at the end.
_VALID = re.compile(
    rb"(?!ff)(?:00(?=.{53}$)|(?!00)[0-9a-f]{2})"
    rb"-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
)


def begin(headers: Sequence[Header], sampler: Sampler) -> Trace:
    given = [value for name, value in headers if name.lower() == _NAME]
    if len(given) == 1 and (match := _VALID.fullmatch(given[0].strip())):
        id_, parent, flags = (int(field, 16) for field in match.groups())
        return Trace(id_, parent, _new_span(), sampler(id_, bool(flags & 1)))
    id_ = getrandbits(128) or 1
    return Trace(id_, None, _new_span(), sampler(id_, None))


def child_of(trace: Trace) -> Trace:
    return trace._replace(parent=trace.span, span=_new_span())


def naming(trace: Trace, attempt: int, headers: Sequence[Header]) -> Headers:
    """The headers, with that attempt's span as the worker's parent."""
    value = b"00-%032x-%016x-%02x" % (trace.id, trace.span + attempt, trace.is_sampled)
    return [*without(headers, {_NAME}), (_NAME, value)]


def _new_span() -> int:
    return getrandbits(63) + 1  # With room above it for its attempts.
