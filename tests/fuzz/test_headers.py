"""Hints, timeouts and traceparent."""

from decimal import Decimal
from string import digits

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from opentelemetry.trace import get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from snakeline.core.costs import kind_of, route_of
from snakeline.core.need import PRIORITIES, Hints
from snakeline.inference.prompts import key_of
from snakeline.proxy import headers, hints, traceparent
from snakeline.wire import grpc
from snakeline.wire.grpc_messages import Messages
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem
from tests.support.fuzzing import any_bytes, fuzz

WORDS = (b" ", b",", b"-", b".", b"_", b"e", b"0" * 60, b"9" * 14, b"nan", b"\r\n", b"\xa0")
SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
GRPC_SECONDS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}

priorities = st.sampled_from([b"high", b"Normal", b"LOW"])
tenants = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=20).map(str.encode)
costs = st.floats(1e-99, 1e99).map(lambda cost: repr(cost).encode())
keys = st.binary(min_size=1, max_size=20).filter(bytes.strip)
VALID = {b"priority": priorities, b"tenant": tenants, b"cost": costs, b"key": keys}
durations = st.builds(
    lambda *parts: b"%d%b%b" % parts,
    st.integers(0, 10**15 - 1),
    st.sampled_from([b"", b".5", b".250"]),
    st.sampled_from([unit.encode() for unit in SECONDS]),
)
grpc_timeouts = st.builds(
    lambda count, unit: f"{count}{unit}".encode(),
    st.integers(0, 10**8 - 1),
    st.sampled_from(list(GRPC_SECONDS)),
)
parents = st.builds(
    lambda *fields: b"%02x-%032x-%016x-%02x%b" % fields,
    st.sampled_from([0, 0, 1, 255]),
    st.integers(0, 2**128 - 1),
    st.integers(0, 2**64 - 1),
    st.integers(0, 255),
    st.sampled_from([b"", b"", b"-more"]),
)


def hints_in(given):
    request = Request(b"/")
    request.noted = {b"snakeline-" + name: value for name, value in given.items()}
    return request, hints.read(request, None)


def deadline(name, value):
    request = Request(b"/")
    request.noted, request.messages = {name: value}, Messages()
    return headers.deadline(request)


def context_in(value):
    carrier = {"traceparent": value.decode("latin-1")}
    return get_current_span(TraceContextTextMapPropagator().extract(carrier)).get_span_context()


@fuzz
@given(st.fixed_dictionaries(VALID))
@example({b"priority": b"low", b"tenant": b"a", b"cost": b"1000000000000000.0", b"key": b"k"})
def test_valid_hints_are_taken(given):
    assert hints_in(given)[1] == Hints(
        PRIORITIES.index(given[b"priority"].decode().lower()),
        given[b"tenant"].decode(),
        float(given[b"cost"]),
        key_of(given[b"key"].strip()),
    )


@fuzz
@given(st.fixed_dictionaries({}, optional={k: any_bytes(v, WORDS) for k, v in VALID.items()}))
@example({b"cost": b"2e99"})
@example({b"cost": b".1e-99"})
def test_any_hints_are_refused_by_name_or_keep_the_rules_and_reach_the_worker(given):
    request, read = hints_in(given)
    if isinstance(read, Problem):
        name = read.detail.split()[0].lower().removeprefix("snakeline-").encode()
        assert read.code == "bad_header" and hints_in({name: given[name]})[1] == read
        return
    assert read.tenant.isprintable() and "," not in read.tenant and len(read.tenant.encode()) <= 200
    assert b"cost" not in given or 1e-99 <= read.cost <= 1e99
    assert route_of(kind_of(7, 0, read.cost)) == 7
    hints.pass_on(request, read)
    told = {name.lower().removeprefix(b"snakeline-"): value for name, value in request.headers}
    assert hints_in(told)[1] == read


@fuzz
@given(durations, grpc_timeouts)
def test_valid_timeouts_are_taken(own, grpcs):
    assert not isinstance(deadline(b"snakeline-timeout", own), Problem)
    assert not isinstance(deadline(b"grpc-timeout", grpcs), Problem)


@fuzz
@given(any_bytes(durations, WORDS))
@example(b"1." + b"0" * 61 + b"ms")
@example(b"1s" + b" " * 62 + b", 2s")
def test_a_timeout_is_read_whole_or_refused(value):
    if isinstance(read := deadline(b"snakeline-timeout", value), Problem):
        assert read.code == "bad_header"
        return
    text = value.decode("ascii").strip().lower()
    unit = text.lstrip(digits + ".")
    assert read == pytest.approx(float(Decimal(text.removesuffix(unit))) * SECONDS[unit.strip()])


@fuzz
@given(any_bytes(grpc_timeouts, WORDS))
def test_a_grpc_timeout_is_refused_or_passed_on_no_shorter(value):
    if isinstance(read := deadline(b"grpc-timeout", value), Problem):
        assert read.code == "bad_header"
        return
    assert value[:-1].isdigit() and read == int(value[:-1]) * GRPC_SECONDS[chr(value[-1])]
    passed = grpc.format_timeout(read)
    least = min(read, 99_999_999 * 3600) * (1 - 1e-12)
    assert len(passed) <= 9 and least <= grpc.parse_timeout(passed) <= read * 1.0001 + 0.002


@fuzz
@given(any_bytes(parents, (b"-", b"0", b"F", b" ", b"-00")), st.integers(1, 100))
def test_a_trace_is_joined_as_opentelemetry_would_and_passed_on(value, attempt):
    value = value.translate(None, b"\r\n\v\f")  # HTTP lets none of these through.
    given, context = [(b"TraceParent", value)], context_in(value)
    trace = traceparent.begin(given, lambda id_, sampled: bool(sampled))
    assert (trace.parent is not None) == context.is_valid
    if context.is_valid:
        assert (trace.id, trace.parent) == (context.trace_id, context.span_id)
        assert trace.is_sampled == context.trace_flags.sampled
    ((_, passed),) = traceparent.naming(trace, attempt, given)
    child = context_in(passed)
    assert (child.trace_id, child.span_id) == (trace.id, trace.span + attempt)
