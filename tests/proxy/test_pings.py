"""Under --stream-ping, a stream that has yet to begin is sent comments."""

import json
from contextlib import contextmanager

import pytest
from hyperframe import frame as frames

from tests.support.keeping import events_in
from tests.support.raw import post
from tests.support.running import until

PING = ": ping\n\n"
FLAGS = ("--stream-ping", "20ms", "--slots", 1)
CHAT = "/v1/chat/completions"
# A stream that does not ask for its usage is never compressed.
STREAM = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}


@contextmanager
def pinged(running, target, body=STREAM, **headers):
    """Once two comments have come, give the answer, and a function that reads the rest of it."""
    with running.http.stream("POST", target, json=body, headers=headers) as answer:
        pieces, start = answer.iter_text(), ""
        while len(start) < 2 * len(PING):
            start += next(pieces)
        assert not start.replace(PING, "")
        assert answer.status_code == 200 and answer.headers["Content-Type"] == "text/event-stream"
        yield answer, lambda: start + "".join(pieces)


def test_a_stream_is_pinged_until_its_first_byte(proxy, keepers, gates, background):
    (worker,) = keepers()
    running = proxy(worker, *FLAGS, "--access-log", "json")
    first = background(running.http.post, f"{CHAT}?gate=slot", json={})
    until(lambda: worker.running)
    large = STREAM | {"messages": ["x" * 200_000]}
    with pinged(running, f"{CHAT}?hint=1", large, **{"X-Request-Id": "waits"}) as (answer, rest):
        assert answer.headers["X-Request-Id"] == "waits" and running.pool()["waiting"] == 1
        gates.open("slot")
        text = rest()
    assert text.endswith("data: [DONE]\n\n") and events_in(text)[0]["worker"] == worker.name
    assert first.result().status_code == 200 and "--stream-ping" in running.story("waits")["remark"]
    logged = json.loads(until(lambda: [each for each in running.stdout if '"waits"' in each])[0])
    assert (logged["status"], logged["bytes"], logged["worker"]) == (200, len(text), worker.name)

    for gate in ("gate", "body"):  # The worker's own head has come in the second case.
        with running.http.stream("POST", f"{CHAT}?{gate}={gate}", json=STREAM) as answer:
            pieces = answer.iter_text()
            assert next(pieces).startswith(PING)
            gates.open(gate)
            assert len(events_in("".join(pieces))) == 1


def test_a_prompt_answer_is_unchanged(proxy, keepers):
    running = proxy(keepers(), "--stream-ping", "1m")
    answer = running.http.post(CHAT, json=STREAM)
    assert "Snakeline-Worker" in answer.headers and answer.text.startswith("event: first")
    assert running.http.post(f"{CHAT}?status=400", json=STREAM).status_code == 400


def test_what_may_not_be_pinged_is_left_alone(proxy, keepers, gates, background):
    (worker,) = keepers(owner="llamacpp")
    running = proxy(worker, "--stream-ping", "20ms", "--slots", 20)
    events = {"Accept": "text/event-stream"}
    requests = [
        (CHAT, {"stream": False, "metadata": {"stream": True}}, events),
        ("/api/chat", STREAM, events),
        ("/api/generate", STREAM, {}),
        ("/v1/audio/speech", STREAM, {}),
        ("/mcp", {}, {"Accept": "application/json, text/event-stream"}),
        (CHAT, STREAM, {"Accept": "application/vnd.snakeline.value, */*"}),
        (CHAT, STREAM, {"Origin": "https://elsewhere.test"}),
        (CHAT, STREAM, {"X-Conversation-Id": "resumed by its bytes"}),
    ]
    calls = [
        background(running.http.post, f"{path}?gate=go", json=body, headers=headers)
        for path, body, headers in requests
    ]
    until(lambda: worker.running == len(calls))
    with pinged(running, "/any?gate=go", STREAM, **events) as (_, rest):
        gates.open("go")
        assert events_in(rest())
    for call in calls:
        assert "Snakeline-Worker" in call.result().headers and PING not in call.result().text


@pytest.mark.parametrize(
    ("query", "status", "code", "words"),
    [
        ("status=400", 400, None, "too\n\nlong"),
        ("status=400&gzip=1", 400, None, "too\n\nlong"),
        ("drop=now", 502, "worker_broke", "may have run"),
        ("plain=1", 502, "not_a_stream", "--stream-ping"),
    ],
)
def test_a_later_error_is_an_event(proxy, keepers, gates, query, status, code, words):
    running = proxy(keepers(), *FLAGS)
    headers = {"X-Request-Id": "late", "Accept-Encoding": "br, gzip, deflate"}
    with pinged(running, f"{CHAT}?gate=go&{query}", **headers) as (_, rest):
        gates.open("go")
        (event,) = events_in(rest())
    assert event["status"] == status and words in event["error"]["message"]
    assert event["error"].get("code") == running.story("late")["error"] == code


def test_a_refusal_is_counted_as_one_and_a_caller_may_leave(proxy, keepers, gates, background):
    (worker,) = keepers()
    running = proxy(worker, *FLAGS, "--queue-limit", 1)
    calls = [background(running.http.post, f"{CHAT}?gate=go", json={})]
    until(lambda: worker.running)
    with pinged(running, CHAT, **{"X-Request-Id": "leaves"}):
        pass
    running.until_pool(waiting=0)
    with pinged(running, "/v1/messages", **{"Snakeline-Priority": "low"}) as (_, rest):
        calls.append(background(running.http.post, CHAT, json={}))
        assert events_in(rest())[0]["error"]["type"] == "overloaded_error"
    gates.open("go")
    assert [each.result().status_code for each in calls] == [200, 200] and len(worker.posts) == 2
    assert running.story("leaves")["status"] == 499
    assert running.metric("errors_total", error="queue_full") == 1


def test_a_compressed_stream_is_inflated(proxy, keepers, gates):
    running = proxy(keepers(), *FLAGS)
    offers = {"Accept-Encoding": "zstd, gzip, deflate"}
    with pinged(running, f"{CHAT}?gate=go&gzip=1", **offers) as (_, rest):
        gates.open("go")
        assert rest().endswith("data: [DONE]\n\n")


def test_a_pinged_request_still_goes_to_another_worker(proxy, keepers, gates):
    workers = keepers(2)
    running = proxy(workers, *FLAGS)
    for each in workers:
        running.admin.post("/drain", json={"worker": each.name}).raise_for_status()
    workers[0].refuses = True
    with pinged(running, f"{CHAT}?gate=go") as (_, rest):
        workers[0].script = lambda call: gates["refuse"].wait() and workers[0]._respond(call)
        running.admin.post("/resume", json={"worker": workers[0].name}).raise_for_status()
        until(lambda: workers[0].posts)
        running.admin.post("/resume", json={"worker": workers[1].name}).raise_for_status()
        gates.open("refuse", "go")
        assert [each["worker"] for each in events_in(rest())] == [workers[1].name]


def test_over_http_1_0_and_http_2(each_engine, proxy, keepers, gates, raw, raw2):
    running, body = proxy(keepers(), *FLAGS), json.dumps(STREAM).encode()
    old = raw(running, post(f"{CHAT}?gate=1.0", body).replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert b"chunked" not in old.read_until(b"\r\n\r\n" + PING.encode())
    gates.open("1.0")
    assert old.read_to_end().replace(PING.encode(), b"").startswith(b"event: first")

    new, data = raw2(running), b""
    new.send(new.head(1, f"{CHAT}?gate=2&hint=1&status=400", grpc=False), new.data(1, body))
    assert new.until(frames.HeadersFrame, 1).fields[":status"] == "200"
    gates.open("2")
    while "END_STREAM" not in (frame := new.next_frame()).flags:
        assert not isinstance(frame, frames.HeadersFrame)
        data += frame.data if isinstance(frame, frames.DataFrame) else b""
    assert events_in((data + frame.data).decode())[0]["status"] == 400
