"""Workers that fail: nothing runs twice by surprise, and the rest of the pool serves on."""

import socket
import time
from collections import Counter
from contextlib import suppress

import pytest

from snakeline.wire.worker_connections import WorkerConnections
from tests.support.raw import post
from tests.support.running import until

RARE_PROBES = ("--health-interval", "1h")


def test_a_connection_is_reused_only_within_half_the_time_after_which_one_was_closed(proxy, worker):
    running = proxy(worker, *RARE_PROBES)

    def connection():
        assert running.http.post("/work").status_code == 200
        return worker.calls[-1].sock

    until(lambda: connection() is connection())
    began, closed = time.monotonic(), connection()
    time.sleep(0.1)  # These times are the input. A delay only lengthens them.
    with suppress(OSError):
        closed.shutdown(socket.SHUT_RDWR)
    fresh = connection()
    patience = time.monotonic() - began  # No less than what snakeline saw.
    # After LONGEST_IDLE snakeline closes it first, and so learns nothing.
    time.sleep(patience / 2 if patience < WorkerConnections.LONGEST_IDLE else patience)
    assert connection() is not fresh


def test_a_connection_is_not_reused_after_a_500(proxy, worker, raw):
    def fail_then_close(call):
        call.sock.sendall(b"HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n")
        call.sock.recv(1)  # As uvicorn does, only more slowly: whatever comes next is lost.

    worker.script = fail_then_close
    caller = raw(proxy(worker), post() * 4)
    assert [caller.answer().status for _ in range(4)] == [500] * 4


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"


def test_no_request_is_lost_to_a_worker_that_closes_after_each_stream(proxy, worker, raw):
    def stream_then_close(call):
        call.sock.sendall(CHUNKED)
        call.sock.settimeout(0.1)
        with suppress(TimeoutError):
            call.sock.recv(1)  # As llama.cpp does, only more slowly: whatever comes next is lost.

    worker.script = stream_then_close
    caller = raw(proxy(worker), post() * 4)
    assert [caller.answer().status for _ in range(4)] == [200] * 4


def test_connections_are_reused_after_streams_once_one_has_stayed_open(proxy, worker):
    def stream(call):
        call.sock.sendall(CHUNKED)
        return True

    worker.script = stream
    running = proxy(worker, *RARE_PROBES)

    def connection():
        assert running.http.post("/work").text == "a"
        return worker.calls[-1].sock

    assert connection() is not connection()
    until(lambda: connection() is connection())


def test_a_timeout_runs_a_post_once_and_sets_its_slot_aside(proxy, worker, raw, gates):
    running = proxy(worker, "--slots", 1, "--work-timeout", "500ms")
    answer = running.http.post("/work?gate=go")
    assert (answer.status_code, answer.headers["Snakeline-Error"]) == (504, "work_timeout")
    assert "--work-timeout" in answer.json()["error"]
    raw(running, post("/next"))
    running.until_pool(waiting=1)
    assert running.workers()[worker.name]["set_aside"] == 1
    gates.open("go")
    until(lambda: worker.calls[1:])  # On a busy machine its answer might time out as well.
    assert ([call.target for call in worker.calls], worker.peak) == (["/work?gate=go", "/next"], 1)


@pytest.mark.parametrize("target", ["/work?gate=never", "/work?events=never"])
def test_a_slot_set_aside_comes_back_in_bounded_time(proxy, worker, raw, target):
    running = proxy(worker, "--slots", 1, "--work-timeout", "500ms", "--stuck-timeout", "300ms")
    sent = time.monotonic()
    raw(running, post(target))
    until(lambda: worker.running)
    raw(running, post("/next"))
    (call,) = until(lambda: worker.calls[1:])
    assert call.started >= sent + 0.79
    until(worker.calls[0].hung_up_on)


def test_what_was_never_sent_goes_to_another_worker(proxy, stand_ins):
    *dead, alive = stand_ins(4)
    running = proxy([*dead, alive], *RARE_PROBES)
    for worker in dead:
        worker.close()
    assert {running.http.post("/work", content=b"body").json()["size"] for _ in range(8)} == {4}
    assert Counter(w["state"] for w in running.workers().values()) == {"down": 3, "ready": 1}


@pytest.mark.parametrize(
    ("method", "flags", "runs"),
    [
        ("POST", (), 1),
        ("GET", (), 2),
        ("PUT", ("--retries", 2), 3),
        ("GET", ("--retries", 0), 1),
        ("POST", ("--idempotent", "/work"), 2),
        ("POST", ("--idempotent", "/other"), 1),
    ],
)
def test_what_may_have_run_is_repeated_only_if_that_is_safe(proxy, stand_ins, method, flags, runs):
    workers = stand_ins(3)
    answer = proxy(workers, *flags).http.request(method, "/work?drop=1", content=b"body")
    assert (answer.status_code, answer.headers["Snakeline-Error"]) == (502, "worker_broke")
    bodies = sorted([call.body for call in worker.calls] for worker in workers)
    assert bodies == [[]] * (3 - runs) + [[b"body"]] * runs


@pytest.mark.parametrize("route", ["/work", "/metrics"])
def test_a_retry_hides_a_broken_attempt(proxy, worker, route):
    def drop_once(_):
        worker.script = None

    worker.script = drop_once
    assert proxy(worker).http.get(route).status_code == 200
    assert len(worker.calls) == 2


def test_a_worker_that_fails_fast_does_not_swallow_the_queue(proxy, stand_ins, raw, gates):
    *good, bad = workers = stand_ins(4)
    running = proxy(workers, "--slots", 1)
    callers = [raw(running, post("/work?gate=go&seconds=0.02")) for _ in range(204)]
    running.until_pool(waiting=200)

    def fail_at_once(call):
        call.sock.sendall(b"HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n")

    until(lambda: bad.running)
    bad.script = fail_at_once
    gates.open("go")
    statuses = Counter(caller.answer().status for caller in callers)
    assert 3 <= statuses[500] <= 9 and statuses[200] + statuses[500] == 204
    assert running.workers()[bad.name]["state"] == "contained"
    assert all(len(worker.calls) > 40 for worker in good)

    bad.script = None
    until(lambda: running.http.post("/work").json()["worker"] == bad.name)
    assert running.workers()[bad.name]["state"] == "ready"


@pytest.mark.parametrize("status", [400, 500])
def test_bad_input_ejects_no_worker(proxy, stand_ins, status):
    running = proxy(stand_ins(4), "--slots", 1)
    for _ in range(50):
        answer = running.http.post(f"/work?status={status}")
        assert (answer.status_code, answer.headers.get("Snakeline-Error")) == (status, None)
    assert len({running.http.post("/work").raise_for_status().text for _ in range(4)}) == 4


def test_with_no_worker_requests_wait_and_then_are_told_why(snakeline, worker):
    worker.close()
    running = snakeline("proxy", "--queue-timeout", "200ms", worker.url)
    running.said("is not ready: cannot connect: Connection refused")
    for answer in (running.http.post("/work"), running.http.get("/health")):
        assert (answer.status_code, answer.headers["Snakeline-Error"]) == (503, "no_worker")
        assert answer.headers["Retry-After"]
    assert running.admin.get("/readyz").status_code == 200
