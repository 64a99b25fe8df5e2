"""WebSockets, between the websockets library's own client and server."""

import contextlib
import threading
from collections import Counter

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.extensions import permessage_deflate as deflate
from websockets.sync.client import connect
from websockets.sync.server import serve

from tests.support.running import until
from tests.support.standin import pattern

# Compression is still agreed on and framed. Searching random bytes for repeats would take seconds.
STORED = {"compress_settings": {"level": 0}}


def echo(socket):
    socket.send("welcome")  # Often in the same packet as the handshake's answer.
    with contextlib.suppress(ConnectionClosed):
        for message in socket:
            if message == "bye":
                socket.close(4000, "asked to")
            else:
                socket.send(message)


def plain_routes(socket, request):
    if request.path != "/ws":
        return socket.respond(200 if request.path == "/work" else 403, "plain")
    return None


@pytest.fixture
def running(snakeline):
    with contextlib.ExitStack() as stack:
        urls = []
        for _ in range(3):
            options = {"max_size": None, "process_request": plain_routes}
            options["extensions"] = [deflate.ServerPerMessageDeflateFactory(**STORED)]
            server = stack.enter_context(serve(echo, "127.0.0.1", 0, **options))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            urls.append(f"127.0.0.1:{server.socket.getsockname()[1]}")
        running = snakeline("proxy", "--slots", 1, *urls)
        for url in urls:
            running.until_state(url, "ready")
        options = {"max_size": None, "proxy": None}
        options["extensions"] = [deflate.ClientPerMessageDeflateFactory(**STORED)]
        running.open = lambda path="/ws": stack.enter_context(
            connect(f"ws://127.0.0.1:{running.port}{path}", **options)
        )
        yield running


def test_messages_and_the_close_code_pass_both_ways(running):
    socket = running.open()
    assert socket.recv() == "welcome"
    for message in ("héllo", pattern(20_000_000)):
        socket.send(message)
        assert socket.recv() == message
    socket.send("bye")
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv()
    assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (4000, "asked to")
    until(lambda: running.status()["usage"]["connections"] == 0)
    assert [running.metric(f"usage_{name}_total") for name in ("requests", "errors")] == [1, 0]
    assert running.metric("usage_work_seconds_total") > 0


def test_they_go_to_the_worker_with_the_fewest_and_hold_no_slot(running):
    sockets = [running.open() for _ in range(6)]
    homes = [socket.response.headers["Snakeline-Worker"] for socket in sockets]
    assert list(Counter(homes).values()) == [2, 2, 2]
    assert running.http.get("/work").text == "plain"

    for socket, home in zip(sockets, homes, strict=True):
        if home == homes[0]:
            socket.close()
    until(lambda: running.workers()[homes[0]]["websockets"] == 0)
    assert [running.open().response.headers["Snakeline-Worker"] for _ in range(2)] == [homes[0]] * 2


def test_a_workers_refusal_is_passed_on(running):
    with pytest.raises(InvalidStatus) as refused:
        running.open("/closed")
    assert refused.value.response.status_code == 403
    assert not any(worker["websockets"] for worker in running.workers().values())
