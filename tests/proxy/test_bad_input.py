"""Bad requests and limits: a quick refusal that names the setting, and nothing lost."""

import select

import pytest

from tests.support.raw import post
from tests.support.running import Running, client, until
from tests.support.standin import StandIn, pattern

HEAD = b"POST /work HTTP/1.1\r\nHost: t\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"
MALFORMED = {
    "two lengths": HEAD + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "two equal lengths": HEAD + b"Content-Length: 2\r\nContent-Length: 2\r\n\r\nab",
    "a list of lengths": HEAD + b"Content-Length: 2, 2\r\n\r\nab",
    "a signed length": HEAD + b"Content-Length: +2\r\n\r\nab",
    "a huge length": HEAD + b"Content-Length: " + b"9" * 5000 + b"\r\n\r\n",
    "length, chunked": HEAD + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "chunked, length": HEAD + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
    "an empty coding": HEAD + b"Transfer-Encoding:\r\nContent-Length: 2\r\n\r\nab",
    "an unknown coding": HEAD + b"Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n",
    "two codings": HEAD + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    "chunked in 1.0": b"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "a bad chunk size": CHUNKED + b"2\r\nab\r\nzz\r\n",
    "a long chunk": CHUNKED + b"1\r\nab\r\n0\r\n\r\n",
    "a bare LF in a chunk": CHUNKED + b"2\nab\r\n0\r\n\r\n",
    "a space before the colon": HEAD + b"Content-Length : 2\r\n\r\nab",
    "a folded header": HEAD + b"X: a\r\n b\r\n\r\n",
    "a bare LF": HEAD + b"X: a\nContent-Length: 2\r\n\r\nab",
    "a NUL": HEAD + b"X: a\0b\r\n\r\n",
    "no host": b"GET / HTTP/1.1\r\n\r\n",
    "two hosts": HEAD + b"Host: u\r\n\r\n",
    "a relative target": b"GET work HTTP/1.1\r\nHost: t\r\n\r\n",
    "a tunnel": b"CONNECT t:443 HTTP/1.1\r\nHost: t\r\n\r\n",
    "another version": b"GET / HTTP/2.0\r\nHost: t\r\n\r\n",
    "a TLS greeting": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
}


@pytest.fixture(scope="module")
def plain():
    worker = StandIn()
    running = Running("proxy", worker.url)
    running.connect()
    running.until_state(worker.name, "ready")
    yield running, worker
    running.close()
    worker.close()


def assert_refused(answer, status, code, naming=""):
    assert (answer.status, answer.header("Snakeline-Error")) == (status, code)
    assert answer.header("Content-Type") == "application/problem+json"
    assert naming in answer.json()["error"]
    assert (answer.header("Retry-After") is not None) == (status == 503)


@pytest.mark.parametrize("request_", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_request_gets_400_and_reaches_no_worker(plain, raw, request_):
    running, worker = plain
    worker.calls.clear()
    caller = raw(running, post("/before") + request_ + post("/after"))
    assert caller.answer().status == 200
    assert_refused(caller.answer(), 400, "bad_request")
    assert caller.read_to_end() == b""
    assert [call.target for call in worker.calls] == ["/before"]


def test_the_default_limits(plain, raw):
    running, _ = plain
    many = b"X: 1\r\n" * 99
    assert raw(running, HEAD + many + b"\r\n").answer().status == 200
    too_many = raw(running, HEAD + many + b"X: 1\r\n\r\n")
    assert_refused(too_many.answer(), 431, "head_too_large", "100 headers (--header-limit)")
    assert raw(running, HEAD + b"X: " + b"a" * 65_000 + b"\r\n\r\n").answer().status == 200
    endless = raw(running, HEAD + b"X: " + b"a" * 1_000_000)
    assert_refused(endless.answer(), 431, "head_too_large", "64KiB (--head-limit)")
    large = raw(running, HEAD + b"Content-Length: %d\r\n\r\n" % (256 * 2**20 + 1))
    assert_refused(large.answer(), 413, "body_too_large", "256MiB (--body-limit)")


@pytest.mark.parametrize("value", ["5", "soon", "-1s", "1e9s", "nans", "1s, 2s", "", "é"])
def test_a_bad_deadline_is_named(plain, raw, value):
    answer = raw(plain[0], post(headers=f"Snakeline-Timeout: {value}\r\n")).answer()
    assert_refused(answer, 400, "bad_header", "Snakeline-Timeout")


def test_a_caller_that_sends_all_of_a_refused_body_still_reads_why(proxy, worker):
    http = proxy(worker, "--body-limit", "1MB").http
    assert http.post("/", content=pattern(1_000_000)).status_code == 200
    assert http.post("/", content=pattern(30_000_000)).status_code == 413
    assert http.post("/", content=iter([pattern(1_000_000)] * 30)).status_code == 413
    assert len(worker.calls) == 1


def test_a_trickled_head_is_timed_out(proxy, worker, raw):
    caller = raw(proxy(worker, "--head-timeout", "300ms"), HEAD + b"X: ")
    while not select.select([caller.sock], [], [], 0.02)[0]:
        caller.send(b"a")
    assert_refused(caller.answer(), 408, "caller_too_slow", "--head-timeout")


def test_a_stalled_upload_is_timed_out(proxy, worker, raw):
    caller = raw(proxy(worker, "--stall-timeout", "200ms"), post(body=b"whole")[:-1])
    assert_refused(caller.answer(), 408, "caller_too_slow", "--stall-timeout")
    assert not worker.calls


def test_silent_and_idle_connections_are_closed_but_waiting_ones_are_not(proxy, worker, raw, gates):
    running = proxy(worker, "--head-timeout", "500ms", "--idle-timeout", "600ms")
    waiting = raw(running, post("/work?gate=go"))
    silent, idle = raw(running), raw(running, post())
    assert idle.answer().status == 200
    assert silent.read_to_end() == idle.read_to_end() == b""
    gates.open("go")
    assert waiting.answer().status == 200


def test_the_queue_is_bounded_by_count_and_age(proxy, worker, raw):
    running = proxy(worker, "--slots", 1, "--queue-limit", 1, "--queue-timeout", "1s")
    raw(running, post("/work?gate=never"))
    until(lambda: worker.running)
    waiting, turned_away = raw(running, post()), raw(running, post())
    answers = sorted((waiting.answer(), turned_away.answer()), key=lambda a: a.json()["code"])
    assert_refused(answers[0], 503, "queue_full", "--queue-limit")
    assert_refused(answers[1], 503, "queue_timeout", "--queue-timeout")
    assert len(worker.calls) == 1


@pytest.mark.parametrize(
    ("flags", "wrapper", "naming"),
    [
        (("--body-disk", "3MiB"), (), "--body-disk"),
        ((), ("prlimit", f"--fsize={3 * 2**20}"), "--spill-dir"),  # The disk itself says no.
    ],
    ids=["budget", "full disk"],
)
def test_when_room_runs_out_new_bodies_are_refused_and_none_is_lost(
    proxy, worker, raw, gates, flags, wrapper, naming
):
    running = proxy(worker, "--slots", 1, "--body-memory", "1MiB", *flags, wrapper=wrapper)
    accepted = []
    for count in range(1, 5):
        accepted.append(raw(running, post("/work?gate=go", pattern(900_000))))
        running.until_pool(running=1, waiting=count - 1)
    assert running.status()["usage"]["body_disk"] > 2_500_000
    refused = raw(running, post("/work", pattern(900_000)))
    assert_refused(refused.answer(), 503, "no_room", naming)

    gates.open("go")
    assert [caller.answer().status for caller in accepted] == [200] * 4
    assert [call.body for call in worker.calls] == [pattern(900_000)] * 4
    assert running.http.post("/work", content=pattern(3_000_000)).status_code == 200
    assert running.status()["usage"]["body_disk"] == 0


def test_connections_past_the_limit_are_told_so(proxy, worker, raw):
    running = proxy(worker, "--connection-limit", 2)
    first, _ = raw(running), raw(running)
    answer = raw(running, post()).answer()
    assert_refused(answer, 503, "too_many_connections", "--connection-limit")
    first.send(post())
    assert first.answer().status == 200


def test_running_out_of_descriptors_refuses_new_work_and_loses_none(proxy, worker, raw, gates):
    running = proxy(worker, "--slots", 50, wrapper=("prlimit", "--nofile=128"))
    callers = [raw(running) for _ in range(50)]
    until(lambda: running.status()["usage"]["connections"] == 50)
    for caller in callers:
        caller.send(post("/work?gate=go"))
    # Each of them wants a connection to the worker too, and there are not enough.
    running.until_pool(running=50)
    until(lambda: worker.running >= 18)
    for _ in range(100):
        assert_refused(raw(running).answer(), 503, "too_many_connections", "ulimit -n")
    assert len(worker.calls) < 50
    with client() as fresh:
        assert fresh.get(f"{running.admin_url}/livez").status_code == 200

    gates.open("go")
    assert [caller.answer().status for caller in callers] == [200] * 50
    assert len(worker.calls) == 50
    assert not [line for line in running.stderr if "is down" in line]


def test_idle_connections_to_workers_cost_no_caller_its_place(proxy, worker, raw, gates):
    running = proxy(worker, "--slots", 30, wrapper=("prlimit", "--nofile=128"))
    burst = [raw(running, post("/work?gate=go")) for _ in range(30)]
    until(lambda: worker.running == 30)
    gates.open("go")
    assert [caller.answer().status for caller in burst] == [200] * 30
    assert [raw(running, post()).answer().status for _ in range(20)] == [200] * 20


def test_large_heads_are_bounded_together(proxy, worker, raw, gates):
    running = proxy(worker, "--slots", 1, "--body-memory", "200KB")
    large = post("/work?gate=go", headers=f"X: {'a' * 60_000}\r\n")
    accepted = [raw(running, large) for _ in range(3)]
    running.until_pool(running=1, waiting=2)
    assert_refused(raw(running, large).answer(), 503, "no_room", "--body-memory")
    gates.open("go")
    assert [caller.answer().status for caller in accepted] == [200] * 3
    assert raw(running, large).answer().status == 200
