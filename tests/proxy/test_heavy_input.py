"""Requests that take many steps to read."""

import asyncio
import gzip
import json
from contextlib import closing
from math import inf
from types import SimpleNamespace

import grpc
import pytest

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.inference.open_inference import Call, Kind
from snakeline.inference.prompts import FIELDS, read_prompt
from snakeline.inference.protobuf import encode
from snakeline.pacing import STEP, paced, unpaced
from snakeline.proxy import reading
from snakeline.proxy.bodies import read_json
from snakeline.proxy.inspection import Facts, size_to_read
from snakeline.proxy.queued_usage import unasked_options
from snakeline.settings.schema import PoolSettings
from snakeline.wire.grpc import prefix
from snakeline.wire.grpc_messages import Messages
from snakeline.wire.message import Request
from snakeline.wire.spool import Room, Spool
from tests.support.grpc_standin import INFER, STREAM_INFER
from tests.support.raw import post
from tests.support.repository import RepositoryStandIn
from tests.support.running import until

ZEROS = b"0," * 10 * STEP
GZIP = "Content-Encoding: gzip\r\n"


@pytest.fixture
def server(gates):
    with closing(RepositoryStandIn(gates, {"m"})) as started:
        yield started


def holds_nothing(running):
    return not running.metric("held_bytes", kind="request", place="memory")


def test_a_large_body_is_renamed_and_otherwise_left_as_written(proxy, server, gates):
    running = proxy(server, "--models-per-worker", 1, "--alias", "latest=m")
    body = b'{"model":%%b,"prompt":[%bNaN,1e999,3.10,"\\ud800"],"model":%%b}' % ZEROS
    gates.open("noted")
    answer = running.http.post("/v1/completions?gate=noted", content=body % (b"1", b'"latest"'))
    assert answer.json()["model"] == "m"
    assert server.calls[-1].body == body % (b'"m"', b'"m"')


def test_a_sequence_is_found_at_the_end_of_a_compressed_body_unless_its_caller_goes(
    proxy, server, raw
):
    server.states, server.stateful = {"m": "READY"}, {"m"}
    running = proxy(server)

    def step(zeros, headers=""):
        body = gzip.compress(b'{"inputs":[%b0],"parameters":{"sequence_id":7}}' % zeros, 1)
        return raw(running, post("/v2/models/m/infer", body, GZIP + headers))

    assert step(ZEROS).answer().json()["code"] == "unknown_sequence"
    assert step(ZEROS * 20, "Snakeline-Timeout: 1ms\r\n").answer().status == 504
    step(ZEROS * 20).sock.close()
    assert step(ZEROS).answer().json()["code"] == "unknown_sequence"
    until(lambda: holds_nothing(running))


@pytest.mark.parametrize("split", [False, True])
def test_a_streams_requests_keep_their_order(proxy, grpc_worker, channel, split):
    running = proxy(grpc_worker, "--slots", 1, *["--split-grpc-streams"] * split)
    small, large = encode(1, b"m"), encode(7, bytes(2**21)) + encode(1, b"m")
    requests, calls = [small, large, small, encode(9, 1) * 2000 + small, small], channel(running)
    for compression in (None, grpc.Compression.Gzip):
        stream = calls.stream_stream(STREAM_INFER)
        assert list(stream(iter(requests), compression=compression)) == requests
        assert calls.unary_unary(INFER)(large, compression=compression) == large
    until(lambda: holds_nothing(running))


@pytest.mark.parametrize("is_grpc", [False, True])
def test_compressed_content_is_sized_by_what_it_inflates_to(is_grpc, tmp_path):
    def size_of(compressed):
        request, content = Request(b"/"), Spool(room)
        request.add_header(b"Content-Encoding", b"gzip")
        if is_grpc:
            request.messages = Messages()
            content.append(b"\1" + prefix(len(compressed))[1:])
        content.append(compressed)
        return unpaced(size_to_read(request, content))

    with closing(Room(2**20, 0, tmp_path)) as room:
        assert size_of(gzip.compress(bytes(100_000))) == 100_000
        assert size_of(gzip.compress(bytes(2**22), 1)) == 2**21
        assert size_of(b"not gzip") == 8 + 5 * is_grpc


def prompt_in(body, tmp_path):
    """The prompt's keys, and whether reading it took no second step."""

    def read():
        fields = (yield from read_json(request, 2**22, (b"messages",), FIELDS)).fields
        found.append((yield from read_prompt(b"/v1/chat/completions", fields)))

    request, found = Request(b"/"), []
    with closing(Room(2**22, 0, tmp_path)) as room:
        request.body = Spool(room)
        request.body.append(body)
        steps = len(list(read()))
    return found[0].as_text(), not steps


SLOW_TO_READ = {
    "many numbers": b"0," * STEP,
    "deep arrays": b"[[[[[[[[[[[[0]]]]]]]]]]]]," * 1000,
    "deep objects": b'{"a":{"a":{"a":0}}},' * 3000,
    "a long number": b"12" * 1000 + b",",
    "what only Python reads": b"NaN,",
    "a surrogate": b'"\xed\xa0\x80",',
}


@pytest.mark.parametrize("filler", SLOW_TO_READ.values(), ids=SLOW_TO_READ)
def test_a_long_chat_is_read_at_once_unless_that_could_be_slow(filler, tmp_path):
    messages = [{"role": "user", "content": f"Words, {n} and more.\n" * 2000} for n in range(3)]
    body = json.dumps({"model": "m", "messages": messages}).encode()
    dense = body[:-1] + b',"other":[%b0]}' % filler
    keys, is_at_once = prompt_in(body, tmp_path)
    assert is_at_once and prompt_in(dense, tmp_path) == (keys, False)


def test_long_options_of_a_stream_are_not_kept_while_it_waits():
    short, long = (b'{"a":"%b"}' % (b"x" * size) for size in (10, STEP))
    assert unasked_options({"stream": b"true", "stream_options": short}) == short
    assert unasked_options({"stream": b"true", "stream_options": long}) == b""


def test_work_waits_only_for_work_of_about_its_own_size():
    async def main():
        begun = []

        def work(name):
            begun.append(name)
            while name == "first":
                yield

        sizes = {"first": 2**24, "second": 2**25, "smaller": 2**18}
        first, second, smaller = (asyncio.create_task(paced(work(n), s)) for n, s in sizes.items())
        await smaller
        assert begun == ["first", "smaller"]
        first.cancel()
        await second

    asyncio.run(main())


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("read", ["no step", "slow", "quick"]),
        ("left", ["no step", "quick", ("slow", None)]),
        ("shut down", ["no step", ("quick", "shutting_down"), ("slow", "shutting_down")]),
    ],
)
def test_only_a_sequences_step_waits_for_an_earlier_request_to_be_read(ending, expected):
    async def main():
        dispatcher, events, is_read = Dispatcher("pool", PoolSettings()), [], asyncio.Event()
        destination = SimpleNamespace(dispatcher=dispatcher, settings=PoolSettings())

        def until_read():
            while not is_read.is_set():
                yield

        def sizing(size):
            yield
            return size

        def begin(name, steps, size, sequence):
            facts = Facts(Kind.INFER, 1)  # It is compressed.
            facts.call = Call("m", sequence=sequence)
            on_read, on_lost = lambda _: events.append(name), lambda p: note_loss(name, p)
            begun = reading.Reading(destination, "line", facts, on_read, on_lost)
            begun.begin(steps, sizing(size), "", inf)
            return begun

        def note_loss(name, problem):
            events.append((name, problem and problem.code))

        slow = begin("slow", until_read(), 2**24, 7)
        begin("quick", None, 0, 7)
        begin("no step", (_ for _ in range(3)), 2**18, 0)
        await dispatcher.until(lambda: events)
        endings = {"read": is_read.set, "left": slow.caller_left}
        endings.get(ending, lambda: reading.shut_down(dispatcher))()
        await dispatcher.until(lambda: not reading.is_under_way(dispatcher))
        assert events == expected

    asyncio.run(main())
