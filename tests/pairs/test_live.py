"""Pairs of features through the real command, where the wiring between the parts matters."""

import queue
from contextlib import ExitStack, closing

import pytest

from snakeline.inference.protobuf import encode
from tests.support.grpc_standin import STREAM_INFER, failure_of
from tests.support.learning import widen
from tests.support.raw import post
from tests.support.repository import RepositoryStandIn
from tests.support.running import until

KEY = {"Snakeline-Key": "one"}


@pytest.fixture
def repositories(gates):
    with ExitStack() as stack:
        yield lambda count: [
            stack.enter_context(closing(RepositoryStandIn(gates, {"x", "y"}))) for _ in range(count)
        ]


@pytest.mark.parametrize("other", ["nothing", "a group", "a sequence that is turned down"])
def test_one_key_is_spread_while_slots_are_unknown(proxy, stand_ins, raw, gates, stores, other):
    workers = stand_ins(4)
    running = proxy(workers, *(["--state", stores().url] if other == "a group" else []))
    if "sequence" in other:
        stray = {"parameters": {"sequence_id": 1, "sequence_start": True}}
        assert running.http.post("/v2/models/m/infer?status=404", json=stray).status_code == 404
    widen(running, workers, raw, gates)
    for _ in range(32):
        raw(running, post("/work?gate=go", headers="Snakeline-Key: one\r\n"))
    until(lambda: sum(worker.running for worker in workers) == 32)
    assert max(worker.running for worker in workers) <= 14


def test_a_key_has_one_home_in_a_group(group, stand_ins):
    members, homes = group(2, stand_ins(4), "--slots", 1), set()
    for member in members * 4:
        homes.add(member.http.get("/work", headers=KEY).headers["Snakeline-Worker"])
        for each in members:
            until(
                lambda each=each: not any(w["running_elsewhere"] for w in each.workers().values())
            )
    assert len(homes) == 1


def test_a_worker_that_has_been_down_is_not_waited_for(proxy, stand_ins, raw):
    workers = stand_ins(2)
    running = proxy(workers, "--slots", 1, "--affinity-wait", "1m", "--health-interval", "20ms")
    home = running.http.get("/work", headers=KEY).headers["Snakeline-Worker"]
    warm, other = sorted(workers, key=lambda worker: worker.name != home)
    for status, state in ((503, "down"), (200, "ready")):
        warm.health["/health"] = status
        running.until_state(home, state)
    running.http.get(
        "/work"
    )  # The other has been idle longest, so the next call is the warm one's.
    raw(running, post("/work?gate=go"))
    until(lambda: warm.running)
    assert running.http.get("/work", headers=KEY).headers["Snakeline-Worker"] == other.name


def test_bad_input_to_a_model_does_not_contain_its_only_worker(proxy, repositories):
    a, b = workers = repositories(2)
    a.states, b.states = {"x": "READY"}, {"y": "READY"}
    running = proxy(workers)
    for _ in range(8):
        assert running.http.post("/v2/models/x/infer?status=500").status_code == 500
        assert running.http.post("/v2/models/y/infer").status_code == 200
    assert {worker["state"] for worker in running.workers().values()} == {"ready"}


def test_any_route_about_a_model_goes_to_a_worker_that_has_it(proxy, repositories):
    a, b = workers = repositories(2)
    a.states, b.states = {"x": "READY"}, {"y": "READY"}
    running = proxy(workers)
    for name, worker in (("x", a), ("y", b)):
        for route in ("ready", "docs"):
            answer = running.http.get(f"/v2/models/{name}/{route}")
            assert (answer.status_code, answer.headers["Snakeline-Worker"]) == (200, worker.name)


def test_refusals_lower_the_slots_that_the_user_gave(proxy, worker, raw):
    running = proxy(worker, "--slots", 8)
    for _ in range(2):
        raw(running, post("/work?gate=go"))
    running.until_pool(running=2)
    assert [running.http.get("/?status=429").status_code for _ in range(3)] == [429] * 3
    status = running.workers()[worker.name]
    assert status["slots"] == 2 and status["slots_source"].startswith("lowered from 8")


@pytest.mark.parametrize("split", [False, True])
def test_a_hopeless_request_on_a_stream_is_refused_early(proxy, grpc_worker, channel, split):
    running = proxy(grpc_worker, "--slots", 1, *["--split-grpc-streams"] * split)
    stream, request = channel(running).stream_stream(STREAM_INFER), encode(1, b"m")
    assert len(list(stream(iter([request] * 8), metadata=[("seconds", "0.1")]))) == 8
    outbox, count = queue.SimpleQueue(), 500  # They would take 50 s.
    ahead = [
        stream(iter([request]), metadata=[("gate", "go")]) for _ in range(1 if split else count)
    ]
    for _ in range(count * split):
        outbox.put(request)
    ahead += [stream(iter(outbox.get, None))] * split
    until(lambda: running.pool()["waiting"] >= count - 1)
    assert "was not sent" in failure_of(stream(iter([request]), timeout=20))[1]
    outbox.put(None)
    for call in ahead:
        call.cancel()


def open_socket(running, raw, target="/ws", headers=""):
    upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5\r\n"
    return raw(running, f"GET {target} HTTP/1.1\r\nHost: t\r\n{upgrade}{headers}\r\n".encode())


def test_a_websocket_names_a_model_and_keeps_it_loaded(proxy, repositories, raw, background):
    (worker,) = repositories(1)
    running = proxy(worker, "--models-per-worker", 1, "--alias", "old=x")
    sockets = [
        open_socket(running, raw, "/ws?model=old"),
        open_socket(running, raw, headers="Snakeline-Model: x\r\n"),
    ]
    for socket in sockets:
        assert b" 101 " in socket.read_until(b"\r\n\r\n")
        assert socket.read_until(b"\n") == b"x is READY\n"
    assert running.http.post("/v2/models/x/infer").status_code == 200  # They hold no slot.
    assert running.metric("work") == 0  # So they are no reason for more workers.

    other = background(running.http.post, "/v2/models/y/infer")
    running.until_pool(waiting=1)
    for socket in sockets:
        assert worker.moves == [("load", "x")]
        socket.send(b"still here\n")
        assert socket.read_until(b"\n") == b"still here\n"
        socket.close()
    assert other.result().status_code == 200

    refused = open_socket(running, raw, "/ws?model=made-up").answer()
    assert (refused.status, refused.header("Snakeline-Error")) == (404, "unknown_model")
    assert not running.workers()[worker.name]["websockets"]


def test_a_model_with_a_websocket_on_another_dispatcher_still_serves(group, repositories, raw):
    flags = "--models-per-worker", 1, "--slots", 1, "--swap-after", "1ms"
    holder, other = group(2, repositories(1), *flags)
    socket = open_socket(holder, raw, "/ws?model=x")
    socket.read_until(b"READY\n")
    assert other.http.post("/v2/models/x/infer").status_code == 200
    rare = raw(other, post("/v2/models/y/infer"))
    until(lambda: other.metric("longest_wait_seconds") > 0.05)
    for member in (other, holder):
        answer = member.http.post("/v2/models/x/infer", headers={"Snakeline-Timeout": "5s"})
        assert answer.status_code == 200
    socket.close()
    assert rare.answer().status == 200


def test_a_websocket_with_a_model_ends_with_its_worker_or_its_dispatcher(proxy, repositories, raw):
    workers = repositories(2)
    running = proxy(workers, "--models-per-worker", 1, "--drain-timeout", "50ms")
    sockets = [open_socket(running, raw, f"/ws?model={name}") for name in "xy"]
    for socket in sockets:
        socket.read_until(b"READY\n")
    next(worker for worker in workers if "x" in worker.states).close()
    assert sockets[0].read_to_end() == b""
    until(lambda: len(running.pool()["running_requests"]) == 1)
    running.process.terminate()
    assert sockets[1].read_to_end() == b"" and running.wait() == 0
