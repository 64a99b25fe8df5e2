"""The events of a server that is not a Python model come as an iterator."""

import asyncio
import json
from contextlib import closing

import pytest

import snakeline
from snakeline.client.events import SERVER_SENT, EventReader
from tests.support.jobs import answering
from tests.support.running import Running, until
from tests.support.standin import StandIn, chunk

LINES = b"application/x-ndjson"
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nTransfer-Encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"
FIRST = {SERVER_SENT: b'data: {"n": 1}\n\n', LINES: b'{"n": 1}\n'}


@pytest.fixture(scope="module")
def server():
    with closing(StandIn()) as started:
        yield started


@pytest.fixture(scope="module")
def running(server):
    with closing(Running("proxy", server.url, "--slots", 2)) as started:
        started.connect()
        started.until_state(server.name, "ready")
        yield started


@pytest.fixture
def chat(running):
    return snakeline.connect(running.url)["/v1/chat/completions"]


def streaming(kind, rest, gate=None):
    """A script that sends the first event, and then the rest, which is framed already."""

    def script(call):
        call.sock.sendall(HEAD % kind + chunk(FIRST[kind]))
        if gate is not None:
            until(lambda: gate.is_set() or call.hung_up_on())
        call.sock.sendall(rest)
        return rest.endswith(END)

    return script


@pytest.mark.parametrize(
    ("kind", "rest"), [(SERVER_SENT, b'data: {"n": 2}\n\ndata: [DONE]\n\n'), (LINES, b'{"n": 2}')]
)
def test_events_come_as_they_are_sent(server, chat, gates, kind, rest):
    server.script = streaming(kind, chunk(rest) + END, gates["blocking"])
    events = chat(model="m", stream=True)
    assert next(events) == {"n": 1}
    gates.open("blocking")
    assert list(events) == [{"n": 2}]
    assert server.calls[-1].target == "/v1/chat/completions"
    assert json.loads(server.calls[-1].body) == {"model": "m", "stream": True}

    async def read():
        events = await chat.acall(stream=True)
        first = await anext(events)
        gates.open("async")
        return [first, *[each async for each in events]]

    server.script = streaming(kind, chunk(rest) + END, gates["async"])
    assert asyncio.run(read()) == [{"n": 1}, {"n": 2}]


def test_it_ends_at_done_though_the_server_stays(server, chat):
    def script(call):
        call.sock.sendall(HEAD % SERVER_SENT + chunk(b"data: a\n\ndata: [DONE]\n\ndata: b\n\n"))
        until(call.hung_up_on)

    server.script = script
    assert list(chat(stream=True)) == ["a"]
    until(server.calls[-1].hung_up_on)


@pytest.mark.parametrize(
    ("kind", "rest"),
    [
        (SERVER_SENT, chunk(b'data: {"n"')),
        (SERVER_SENT, chunk(b'data: {"n"') + END),
        (LINES, chunk(b'{"n"') + END),
    ],
)
def test_a_broken_stream_raises_after_its_events(server, chat, gates, kind, rest):
    server.script = streaming(kind, rest, gates["rest"])
    events = chat(stream=True)
    assert next(events) == {"n": 1}
    gates.open("rest")
    with pytest.raises(snakeline.Error) as caught:
        next(events)
    assert caught.value.code == "connection_broke"


def test_an_error_event_is_raised(server, chat):
    error = b'data: {"error": {"message": "too long", "code": 400}}\n\n'
    server.script = streaming(SERVER_SENT, chunk(error) + END)
    events = chat.options(request_id="mine")(stream=True)
    assert next(events) == {"n": 1}
    with pytest.raises(snakeline.Error, match=r"^too long \(status 400\)") as caught:
        next(events)
    assert (caught.value.request_id, caught.value.worker) == ("mine", server.name)


@pytest.mark.parametrize("way", ["closed", "dropped", "never read", "async"])
def test_a_stream_that_is_abandoned_is_hung_up_on(running, server, chat, gates, way):
    async def leave():
        events = await chat.acall(stream=True)
        await anext(events)
        await events.aclose()
        return events

    server.script = streaming(SERVER_SENT, END, gates["never"])
    events = asyncio.run(leave()) if way == "async" else chat(stream=True)
    if way in ("closed", "dropped"):
        next(events)
    if way == "dropped":
        del events
    elif way != "async":
        events.close()
    until(server.calls[-1].hung_up_on)
    running.until_pool(running=0)


def test_a_long_stream_of_known_length_is_whole_and_map_gives_lists(server, chat):
    server.script = answering(LINES, b"".join(b"%d\n" % n for n in range(50_000)))
    assert list(chat.map([None])) == [list(range(50_000))]


@pytest.mark.parametrize("text", ["Bare text\n\ndata: from BentoML", "da"])
def test_text_that_is_only_called_events_stays_one_string(server, chat, text):
    server.script = answering(SERVER_SENT, text.encode())
    assert chat() == text


def read(kind, pieces):
    reader = EventReader(kind, {})
    fed = [*((piece, False) for piece in pieces), (b"", True)]
    return [event for each in fed for event in reader.feed(*each)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_events_are_the_same_however_the_bytes_are_cut(end):
    text = '\ufeff: ping\n\nevent: a\ndata: {"é":\ndata:1}\nid: 7\n\ndata: 3.10\n\n'
    text += 'data:  {no JSON\n\ndata: {"id": 1, "error": "of one row"}\n\ndata: {"error": null}'
    stream = text.replace("\n", end).encode()
    wanted = [{"é": 1}, "3.10", " {no JSON", {"id": 1, "error": "of one row"}, {"error": None}]
    assert read(SERVER_SENT, [stream]) == read(SERVER_SENT, map(bytes, zip(stream))) == wanted


@pytest.mark.parametrize(
    ("kind", "stream", "status", "code"),
    [
        (SERVER_SENT, 'event: error\ndata: {"type":"error","error":{"message":"why"}}', 500, None),
        (SERVER_SENT, "event: error\ndata: why", 500, None),
        (SERVER_SENT, 'error: {"code":503,"message":"why"}', 503, None),
        (SERVER_SENT, 'data: {"object":"error","message":"why","code":400}', 400, None),
        (
            SERVER_SENT,
            'data: {"type":"response.failed","response":{"error":{"message":"why"}}}',
            *(500, None),
        ),
        (
            SERVER_SENT,
            'data: {"title":"T","status":504,"detail":"why","error":{},"code":"deadline"}',
            *(504, "deadline"),
        ),
        (LINES, '{"error":"why"}', 500, None),
    ],
)
def test_each_servers_form_of_error_is_known(kind, stream, status, code):
    with pytest.raises(snakeline.Error, match=r"^why ") as caught:
        read(kind, [stream.encode(), b"\n\n"])
    assert (caught.value.status, caught.value.code) == (status, code)
