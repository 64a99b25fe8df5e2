"""HTTP/2 itself: plain requests, TLS, and callers that break the protocol."""

import contextlib
import hashlib
import ssl

import grpc
import pytest
import trustme
from hyperframe import frame as frames

from tests.support.raw import RawCaller, post
from tests.support.raw_http2 import PREFACE, message
from tests.support.running import client, command, until
from tests.support.standin import pattern

pytestmark = pytest.mark.usefixtures("each_engine")

ECHO = "/test.Any/Echo"
CALM, CANCEL = 11, 8


def test_plain_requests_reach_an_http_1_worker(proxy, worker, gates):
    with client(proxy(worker).url, http1=False, http2=True) as http:
        data = pattern(5_000_000)
        answer = http.post("/work", content=data, headers=[("cookie", "a=1"), ("cookie", "b=2")])
        assert answer.http_version == "HTTP/2" and answer.headers["snakeline-worker"] == worker.name
        assert answer.json()["sha256"] == hashlib.sha256(data).hexdigest()
        assert worker.calls[0].header("Cookie") == "a=1; b=2"
        assert http.get("/work?size=30000000").content == pattern(30_000_000)
        assert http.head("/work?size=9").headers["content-length"] == "9"
        assert http.get("/", headers={"Snakeline-Timeout": "x"}).json()["code"] == "bad_header"
        with http.stream("GET", "/work?events=a") as stream:
            events = filter(None, stream.iter_lines())
            assert next(events) == "data: first"
            gates.open("a")
            assert list(events) == ["data: a"]


def test_a_preface_that_comes_a_byte_at_a_time(proxy, worker):
    running = proxy(worker)
    with RawCaller(running.port) as http2, RawCaller(running.port) as http1:
        for one, other in zip(PREFACE, post(), strict=False):
            http2.send(bytes([one])), http1.send(bytes([other]))
            running.status()  # Lets the byte be read by itself.
        http1.send(post()[len(PREFACE) :])
        assert http1.answer().status == 200
        assert http2.sock.recv(9)[3] == frames.SettingsFrame.type


def test_nothing_can_be_smuggled_into_http_1(proxy, worker, raw2):
    running = proxy(worker)
    for path, method, headers in [
        ("/a HTTP/1.1", "GET", []),
        ("/", "GET / HTTP/1.1", []),
        ("/", "GET", [("x", "a\r\nb: c")]),
        ("/", "GET", [("a b", "c")]),
        ("/", "POST", [("transfer-encoding", "chunked")]),
        ("/", "POST", [("Transfer-Encoding", "chunked")]),
        ("/", "GET", [("x", "1"), (":path", "/other")]),
        ("/", "POST", [("content-length", "5")]),
    ]:
        caller = raw2(running)
        caller.send(caller.head(1, path, *headers, grpc=False, method=method), caller.data(1, b""))
        while not isinstance(frame := caller.next_frame(), frames.GoAwayFrame):
            if isinstance(frame, frames.HeadersFrame):
                assert frame.fields[":status"] == "400"
                break
    assert not worker.calls


def test_the_crumbs_of_a_cookie_are_joined(proxy, worker, raw2):
    caller = raw2(proxy(worker))
    caller.send(caller.head(1, "/", ("cookie", "a=1"), ("cookie", "b=2"), grpc=False, end=True))
    assert caller.outcome(1)[":status"] == "200"
    assert worker.calls[0].header("cookie") == "a=1; b=2"


def test_an_answer_that_uses_up_the_window_still_ends(proxy, worker, raw2):
    caller = raw2(proxy(worker), settings={frames.SettingsFrame.INITIAL_WINDOW_SIZE: 1000})
    caller.send(caller.head(1, "/?size=1000", grpc=False, end=True))
    assert len(caller.until(frames.DataFrame, 1).data) == 1000
    assert "END_STREAM" in caller.until(frames.DataFrame, 1).flags


def test_padding_does_not_use_up_the_window(proxy, worker, raw2):
    caller = raw2(proxy(worker))
    padded = frames.DataFrame(1, b"x", pad_length=255, flags=["PADDED"]).serialize()
    caller.send(caller.head(1, "/", grpc=False), padded)
    assert caller.until(frames.WindowUpdateFrame, 1).window_increment == 256


def _resets(caller):
    for stream in range(1, 4000, 2):
        yield caller.head(stream, ECHO) + frames.RstStreamFrame(stream, CANCEL).serialize()


ACK = frames.SettingsFrame(0, flags=["ACK"]).serialize()  # So it knows the limits.
ABUSES = {
    "a broken frame": lambda c: [b"\0\0\3\x06\0\0\0\0\0abc"],
    "broken compression": lambda c: [b"\0\0\2\x01\x04\0\0\0\1\xff\xff"],
    "data without a head": lambda c: [c.data(1, b"x")],
    "an oversized frame": lambda c: [b"\xff\xff\xff\0\0\0\0\0\1" + bytes(600_000)],
    "an oversized head": lambda c: [c.head(1, ECHO, ("x", "a" * 70_000))],
    "an endless head": lambda c: [c.head(1, ECHO, ("x", "a" * 900_000))[:-100]],
    "too many streams": lambda c: [ACK, *(c.head(stream, ECHO) for stream in range(1, 2100, 2))],
    "a flood of resets": _resets,
    "a flood of pings": lambda c: [frames.PingFrame(0, b"12345678").serialize()] * 3000,
    "a flood of settings": lambda c: [frames.SettingsFrame(0).serialize()] * 3000,
    "a flood of empty data": lambda c: [c.head(1, ECHO), *[c.data(1, b"", end=False)] * 3000],
}


@pytest.mark.parametrize("abuse", ABUSES.values(), ids=ABUSES)
def test_abuse_closes_that_connection_alone(proxy, grpc_worker, channel, raw2, gates, abuse):
    running = proxy(grpc_worker, "--slots", 1)
    innocent = channel(running).unary_unary(ECHO).future(b"x", metadata=[("gate", "go")])
    until(lambda: grpc_worker.running)
    caller = raw2(running)
    with contextlib.suppress(ConnectionError):
        caller.send(*abuse(caller))
    assert caller.until(frames.GoAwayFrame).error_code != 0
    while caller.next_frame():
        pass
    running.until_pool(running=1, waiting=0)
    gates.open("go")
    assert innocent.result() == b"x" and len(grpc_worker.calls) == 1


def test_a_bad_call_fails_alone(proxy, grpc_worker, raw2):
    caller = raw2(proxy(grpc_worker, "--stall-timeout", "300ms"))
    many = [(f"x{number}", "1") for number in range(101)]
    for stream, (headers, data, end, status, words) in enumerate(
        [
            ([], message(b"whole")[:-1], True, "3", "middle of a gRPC message"),
            ([], b"plain text", True, "3", "not framed"),
            ([], message(b"whole")[:-1], False, "4", "--stall-timeout"),
            ([("grpc-timeout", "soon")], message(b""), True, "3", "grpc-timeout"),
            (many, message(b""), True, "8", "--header-limit"),
            ([], message(b"good"), True, "0", ""),
        ]
    ):
        number = 2 * stream + 1
        caller.send(caller.head(number, ECHO, *headers), caller.data(number, data, end))
        outcome = caller.outcome(number)
        assert outcome["grpc-status"] == status and words in outcome.get("grpc-message", "")
    assert len(grpc_worker.calls) == 1


def test_a_slow_first_message_holds_no_slot(proxy, grpc_worker, channel, raw2):
    running = proxy(grpc_worker, "--slots", 1)
    slow = raw2(running)
    slow.send(slow.head(1, ECHO), slow.data(1, message(b"slow")[:-1], end=False))
    assert channel(running).unary_unary(ECHO)(b"x", metadata=[("seconds", "0.3")]) == b"x"
    assert running.pool()["running"] == 0
    slow.send(slow.data(1, b"w"))
    assert slow.outcome(1)["grpc-status"] == "0"


def test_an_inference_call_under_a_route_awaits_its_message(
    snakeline, tmp_path, grpc_worker, channel, raw2
):
    pool = f'[pools.a]\nproxy = ["{grpc_worker.url}"]\nroute = "/a"\nstrip_route = true'
    (tmp_path / "f.toml").write_text(pool)
    running = snakeline("up", tmp_path / "f.toml")
    silent = raw2(running)
    silent.send(silent.head(1, "/a/inference.GRPCInferenceService/ModelInfer"))
    past_the_grace = [("seconds", "0.5")]
    assert channel(running).unary_unary(f"/a{ECHO}")(b"x", metadata=past_the_grace) == b"x"
    silent.send(silent.data(1, message(b"")))
    assert silent.outcome(1)["snakeline-worker"] == grpc_worker.name


def test_a_stream_that_is_never_read_is_reset(proxy, grpc_worker, raw2):
    running = proxy(grpc_worker, "--stall-timeout", "300ms")
    caller = raw2(running, settings={frames.SettingsFrame.INITIAL_WINDOW_SIZE: 0})
    caller.send(caller.head(1, ECHO, ("copies", "100")), caller.data(1, message(bytes(9000))))
    assert caller.until(frames.RstStreamFrame, 1).error_code == CANCEL
    until(lambda: running.status()["usage"]["response_memory"] == 0)


def test_a_drain_says_goaway_twice_and_finishes_what_it_has(proxy, grpc_worker, raw2, gates):
    running = proxy(grpc_worker)
    caller = raw2(running)
    caller.send(caller.head(1, ECHO, ("gate", "go")), caller.data(1, message(b"x")))
    until(lambda: grpc_worker.running)
    running.process.terminate()
    assert [caller.until(frames.GoAwayFrame).last_stream_id for _ in range(2)] == [2**31 - 1, 1]
    caller.send(caller.head(3, ECHO))
    assert caller.until(frames.RstStreamFrame, 3).error_code == 7  # Refused: safe to send again.
    gates.open("go")
    assert caller.outcome(1)["grpc-status"] == "0"
    assert running.wait() == 0


def test_a_stream_begun_behind_the_last_of_a_drain_harms_nobody(proxy, grpc_worker, raw2, gates):
    running = proxy(grpc_worker)
    hasty, other = raw2(running), raw2(running)
    for caller in (hasty, other):
        caller.send(caller.head(1, ECHO, ("gate", "go")), caller.data(1, message(b"x")))
    until(lambda: len(grpc_worker.calls) == 2)
    running.process.terminate()
    assert [hasty.until(frames.GoAwayFrame).last_stream_id for _ in range(2)] == [2**31 - 1, 1]
    assert [other.until(frames.GoAwayFrame).last_stream_id for _ in range(2)] == [2**31 - 1, 1]
    hasty.send(frames.RstStreamFrame(1, CANCEL).serialize(), hasty.head(3, ECHO))
    assert hasty.next_frame() is None
    gates.open("go")
    assert other.outcome(1)["grpc-status"] == "0"
    assert running.wait() == 0


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "c.pem"
    )
    return authority


def test_tls_on_both_sides(snakeline, stand_ins, grpc_stand_ins, channel, authority, tmp_path):
    pair = (tmp_path / "c.pem").read_bytes()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "c.pem")
    (worker,) = stand_ins(tls=context)
    (grpc_worker,) = grpc_stand_ins(credentials=grpc.ssl_server_credentials([(pair, pair)]))
    flags = ("--tls-cert", tmp_path / "c.pem", "--worker-ca", tmp_path / "ca.pem")
    running = snakeline("proxy", *flags, f"{worker.url}?grpc={grpc_worker.port}")

    for http2, version in ((False, "HTTP/1.1"), (True, "HTTP/2")):
        trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        with client(running.url, verify=trust, http2=http2) as http:
            answer = http.get("/work?size=3000000")
        assert (answer.http_version, answer.content) == (version, pattern(3_000_000))
        assert worker.calls[-1].header("X-Forwarded-Proto") == "https"
    calls = channel(running, credentials=grpc.ssl_channel_credentials(authority.cert_pem.bytes()))
    assert calls.unary_unary(ECHO)(pattern(3_000_000)) == pattern(3_000_000)

    doubting = snakeline("proxy", grpc_worker.url)
    until(lambda: "certificate verify" in (doubting.workers()[grpc_worker.name]["trouble"] or ""))


def test_a_renewed_certificate_is_used_without_a_restart(proxy, worker, authority, tmp_path):
    running = proxy(worker, "--tls-cert", tmp_path / "c.pem")
    successor = trustme.CA()
    successor.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "c.pem"
    )
    trust = ssl.create_default_context(cadata=successor.cert_pem.bytes().decode())
    with client(running.url, verify=trust, http2=True) as http:
        assert http.get("/work").http_version == "HTTP/2"


@pytest.mark.parametrize("flag", ["--tls-cert", "--worker-ca"])
@pytest.mark.parametrize("name", ["absent.pem", "junk.pem"])
def test_a_bad_certificate_file_is_named(tmp_path, flag, name):
    (tmp_path / "junk.pem").write_text("junk")
    result = command("proxy", flag, tmp_path / name, "127.0.0.1:1")
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert name in result.stderr and flag in result.stderr
