"""A faithful HTTP/1.1 proxy."""

import gzip
import hashlib
import re
import socket
import ssl
import zlib

import h11
import httpx
import pytest
import trustme

from tests.support.raw import post
from tests.support.running import Running, client, until
from tests.support.standin import chunk, pattern

GET = b"GET /work HTTP/1.1\r\nHost: test\r\n\r\n"


def says(data, stay_open=True):
    def script(call):
        call.sock.sendall(data)
        return stay_open

    return script


def test_connections_are_kept_alive_on_both_sides(proxy, worker, raw):
    caller = raw(proxy(worker), post() * 20)
    assert [caller.answer().status for _ in range(20)] == [200] * 20
    assert len({id(call.sock) for call in worker.calls}) == 1


def test_headers_pass_as_written_and_hop_by_hop_ones_do_not(proxy, worker, raw):
    worker.script = says(
        b"HTTP/1.1 201 Made It\r\nSet-Cookie: a=1\r\nConnection: X-Hop\r\nX-Hop: 1\r\n"
        b"Keep-Alive: timeout=5\r\nset-cookie: b=2\r\nServer-Timing: gpu;dur=3\r\n"
        b"Snakeline-Error: forged\r\nSnakeline-Worker: forged\r\nContent-Length: 2\r\n\r\nhi"
    )
    answer = raw(
        proxy(worker),
        b"PATCH /a%2Fb//c?x=%20&x=2 HTTP/1.1\r\nHost: example.test:80\r\nX-Tag: 1\r\n"
        b"Connection: keep-alive, X-Hop, Host\r\nX-Hop: 1\r\nTE: trailers\r\nKeep-Alive: 5\r\n"
        b"Proxy-Authorization: x\r\nx-tag: caf\xe9\r\nAuthorization: Basic abc\r\n"
        b"X-Request-Id: mine\r\n\r\n",
    ).answer()
    (call,) = worker.calls
    assert (call.method, call.target) == ("PATCH", "/a%2Fb//c?x=%20&x=2")
    assert call.headers.pop()[0] == "Via"
    assert call.headers == [
        ("Host", "example.test:80"),
        ("X-Tag", "1"),
        ("x-tag", "café"),
        ("Authorization", "Basic abc"),
        ("X-Forwarded-For", "127.0.0.1"),
        ("X-Forwarded-Host", "example.test:80"),
        ("X-Forwarded-Proto", "http"),
        ("X-Request-Id", "mine"),
    ]
    assert (answer.status, answer.reason, answer.body) == (201, "Made It", b"hi")
    assert answer.headers.pop(3)[0] == "Date"
    timing = answer.headers.pop(5)
    assert re.fullmatch(r"queue;dur=[\d.]+, work;dur=[\d.]+", timing[1])
    assert answer.headers == [
        ("Set-Cookie", "a=1"),
        ("set-cookie", "b=2"),
        ("Server-Timing", "gpu;dur=3"),
        ("X-Request-Id", "mine"),
        ("Snakeline-Worker", worker.name),
        ("Content-Length", "2"),
    ]


def test_what_a_proxy_in_front_said_is_kept(proxy, worker):
    said = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "api.test"}
    proxy(worker).http.post("/work", headers=said | {"X-Forwarded-For": "192.0.2.1"})
    (call,) = worker.calls
    assert call.header("X-Forwarded-For") == "192.0.2.1, 127.0.0.1"
    assert {name: call.header(name) for name in said} == said


def test_each_request_gets_an_id_that_its_worker_sees_too(proxy, worker):
    http = proxy(worker).http
    answers = [http.post("/"), http.post("/"), http.post("/", headers={"X-Request-Id": "x" * 999})]
    ids = [answer.headers["X-Request-Id"] for answer in answers]
    assert ids == [call.header("X-Request-Id") for call in worker.calls]
    assert len(set(ids)) == 3 and all(len(each) < 40 for each in ids)


def test_server_timing_splits_the_wait_from_the_work(proxy, worker, background):
    running = proxy(worker, "--slots", 1)
    background(running.http.post, "/work?gate=go&seconds=0.3")
    until(lambda: worker.running)
    second = background(running.http.post, "/work?seconds=0.1")
    running.until_pool(waiting=1)
    worker.gates.open("go")
    answer = second.result()
    queue, work = map(float, re.findall(r"dur=([\d.]+)", answer.headers["Server-Timing"]))
    assert queue >= 300 and work >= 100
    assert queue + work <= answer.elapsed.total_seconds() * 1000


def test_a_chunked_upload_arrives_whole_with_a_length(proxy, worker):
    proxy(worker).http.post("/work", content=iter([b"one", b"two", pattern(200_000)]))
    (call,) = worker.calls
    assert call.body == b"onetwo" + pattern(200_000)
    assert (call.header("Content-Length"), call.header("Transfer-Encoding")) == ("200006", None)


def test_chunked_answers_keep_their_trailers(proxy, worker, raw):
    worker.script = says(
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: X-Sum\r\n\r\n"
        + (chunk(b"ab") + chunk(b"c") + b"0\r\nX-Sum: 3\r\n\r\n")
    )
    caller = raw(proxy(worker), GET * 2)
    for answer in (caller.answer(), caller.answer()):
        assert (answer.body, answer.trailers) == (b"abc", [("X-Sum", "3")])


def test_an_answer_that_ends_by_closing_does_not_close_the_caller(proxy, worker, raw):
    worker.script = says(b"HTTP/1.0 200 OK\r\n\r\nold style", stay_open=False)
    caller = raw(proxy(worker), GET * 2)
    assert [caller.answer().body, caller.answer().body] == [b"old style"] * 2


def test_expect_100_continue(proxy, worker, raw):
    head = b"POST /work HTTP/1.1\r\nHost: t\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    running = proxy(worker, "--body-limit", "1KiB")
    caller = raw(running, head % 4)
    assert caller.read_until(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    caller.send(b"body")
    assert caller.answer().json()["size"] == 4
    assert worker.calls[0].header("Expect") is None
    assert raw(running, head % 1025).read_until(b"\r\n").startswith(b"HTTP/1.1 413")


def test_interim_answers_are_passed_on(proxy, worker, raw):
    worker.script = says(
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
    )
    caller = raw(proxy(worker), GET)
    assert caller.read_until(b"\r\n\r\n") == b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    assert caller.answer().body == b"ok"


def test_answers_without_a_body_leave_the_connection_in_step(proxy, worker, raw):
    caller = raw(proxy(worker), b"HEAD /work?size=500 HTTP/1.1\r\nHost: t\r\n\r\n")
    assert caller.answer("HEAD").header("Content-Length") == "500"
    caller.send(b"HEAD / HTTP/1.1\r\nHost: t\r\nSnakeline-Timeout: x\r\n\r\n")
    assert caller.answer("HEAD").status == 400
    for status, header in ((204, b""), (304, b"Content-Length: 9\r\n")):
        worker.script = says(b"HTTP/1.1 %d X\r\n%b\r\n" % (status, header))
        caller.send(GET)
        answer = caller.answer()
        assert (answer.status, answer.header("Transfer-Encoding")) == (status, None)
    worker.script = None
    caller.send(post("/work?size=3"))
    assert caller.answer().body == pattern(3)


def test_http_1_0_callers(proxy, worker, raw, gates):
    running = proxy(worker)
    assert raw(running, b"GET /work?size=5 HTTP/1.0\r\n\r\n").read_to_end().endswith(pattern(5))
    assert worker.calls[0].header("Host") == worker.name

    kept = raw(running, b"GET /work HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    assert kept.answer().header("Connection") == "keep-alive"
    gates.open("a")
    kept.send(b"GET /work?events=a HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    head, _, body = kept.read_to_end().partition(b"\r\n\r\n")
    assert b"chunked" not in head and body == b"data: first\n\ndata: a\n\n"


def test_pipelined_requests_are_answered_in_order(proxy, stand_ins, raw, background):
    caller = raw(proxy(stand_ins(3)))
    targets = [f"/work?n={n}&seconds={0.05 if n == 0 else 0}" for n in range(1500)]
    background(caller.send, b"".join(post(target, b"x" * 100) for target in targets))
    assert [caller.answer().json()["target"] for _ in targets] == targets


def test_nothing_is_served_after_connection_close(proxy, worker, raw):
    caller = raw(proxy(worker), post(headers="Connection: close\r\n") + post())
    assert caller.answer().header("Connection") == "close"
    assert caller.read_to_end() == b""
    assert len(worker.calls) == 1


def test_events_are_passed_on_as_they_come(proxy, worker, gates):
    with proxy(worker).http.stream("GET", "/work?events=a,b,c") as answer:
        events = filter(None, answer.iter_lines())
        assert next(events) == "data: first"
        for gate in "abc":
            gates.open(gate)  # The worker sends no event until the last one has been read.
            assert next(events) == f"data: {gate}"


def test_gzipped_events_are_passed_on_as_they_come(proxy, worker, gates):
    def script(call):
        packer = zlib.compressobj(wbits=31)
        call.sock.sendall(
            b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        for gate in "abc":
            gates[gate].wait(30)
            event = packer.compress(f"data: {gate}\n\n".encode()) + packer.flush(zlib.Z_SYNC_FLUSH)
            call.sock.sendall(chunk(event))
        call.sock.sendall(chunk(packer.flush()) + chunk(b""))

    worker.script = script
    with proxy(worker).http.stream("GET", "/work") as answer:
        events = filter(None, answer.iter_lines())
        for gate in "abc":
            gates.open(gate)
            assert next(events) == f"data: {gate}"


def test_a_stream_may_outlast_the_work_timeout_while_it_speaks(proxy, worker):
    def script(call):
        call.sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 30\r\n\r\n")
        for _ in range(30):
            worker.gates["never"].wait(0.05)
            call.sock.sendall(b".")

    worker.script = script
    assert proxy(worker, "--work-timeout", "750ms").http.get("/work").content == b"." * 30


@pytest.mark.parametrize("memory", ["256MiB", "1MiB"])
def test_large_binary_bodies_pass_both_ways(proxy, worker, memory):
    http = proxy(worker, "--body-memory", memory, "--response-memory", memory).http
    data = pattern(64_000_000)
    assert http.post("/work", content=data).json()["sha256"] == hashlib.sha256(data).hexdigest()
    assert http.get("/work?size=64000000").content == data
    packed = gzip.compress(b"x" * 1000)
    http.post("/work", content=packed, headers={"Content-Encoding": "gzip"})
    assert worker.calls[-1].body == packed


@pytest.mark.parametrize("reads_on", [True, False])
def test_an_answer_that_comes_before_the_body_was_read_is_passed_on(
    snakeline, background, reads_on
):
    def refuse_uploads(server):
        while True:
            sock, _ = server.accept()
            with sock:
                if sock.recv(100):
                    sock.sendall(b"HTTP/1.1 413 Too Big\r\nContent-Length: 2\r\n\r\nno")
                    while reads_on and sock.recv(1000):
                        pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        background(refuse_uploads, server)
        running = snakeline("proxy", "--health", "tcp", f"127.0.0.1:{server.getsockname()[1]}")
        answers = [running.http.post("/", content=pattern(10_000_000)) for _ in range(10)]
        server.shutdown(socket.SHUT_RDWR)
    assert [(each.status_code, each.text) for each in answers] == [(413, "no")] * 10


@pytest.mark.parametrize("framing", [b"Content-Length: 99\r\n", b"Transfer-Encoding: chunked\r\n"])
def test_a_cut_answer_never_looks_whole(proxy, worker, raw, framing):
    worker.script = says(b"HTTP/1.1 200 OK\r\n%b\r\n%b" % (framing, chunk(b"part")), False)
    running = proxy(worker)
    with pytest.raises(h11.RemoteProtocolError):
        raw(running, GET).answer()
    if b"chunked" in framing:
        with pytest.raises(ConnectionResetError):
            raw(running, b"GET /work HTTP/1.0\r\n\r\n").read_to_end()
    assert len(worker.calls) == 1 + (b"chunked" in framing)  # Begun, so not retried.


def test_answers_that_are_not_http_get_502(proxy, worker):
    running = proxy(worker)
    for nonsense in (
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX: " + b"a" * 3_000_000,
    ):
        worker.script = says(nonsense)
        answer = running.http.post("/work")
        assert (answer.status_code, answer.headers["Snakeline-Error"]) == (502, "worker_broke")


def test_bytes_after_an_answer_never_reach_the_next_caller(proxy, worker):
    whole = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n"
    worker.script = says(whole + b"mine" + whole + b"evil")
    http = proxy(worker).http
    assert [http.post("/work").text for _ in range(3)] == ["mine"] * 3


def test_unix_sockets_on_both_sides(stand_ins, tmp_path_factory):
    directory = tmp_path_factory.mktemp("s")
    (worker,) = stand_ins(address=str(directory / "w"))
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(directory / "l"))
    running = Running("proxy", "--listen", f"unix:{directory}/l", worker.url)
    try:
        running.said("ready on")
        with client("http://x", transport=httpx.HTTPTransport(uds=str(directory / "l"))) as http:
            assert http.post("/work").headers["Snakeline-Worker"] == worker.name
    finally:
        running.close()
    assert not (directory / "l").exists()


def test_https_workers_are_verified(snakeline, proxy, stand_ins, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    (worker,) = stand_ins(tls=tls)
    trusting = proxy(worker, env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
    assert trusting.http.post("/work", content=pattern(300_000)).json()["size"] == 300_000

    doubting = snakeline("proxy", worker.url)
    until(lambda: "certificate verify" in (doubting.workers()[worker.name]["trouble"] or ""))
