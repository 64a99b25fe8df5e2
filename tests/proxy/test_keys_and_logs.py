import json
import os
import re
import subprocess
import time
from datetime import datetime

from snakeline.core.text import printable
from snakeline.proxy.access_log import AccessLog, Entry
from tests.support.raw import post
from tests.support.running import SNAKELINE, clean_env, client, until


def test_the_api_key_guards_every_route_and_stops_at_snakeline(proxy, worker, raw):
    running = proxy(worker, "--api-key", "first-key", "--api-key", "second-key")
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "first-key"}):
        for route in ("/work", "/metrics"):
            answer = running.http.get(route, headers=headers)
            assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    upload = raw(running, post(body=b"x" * 1000, headers="Expect: 100-continue\r\n")[:-1000])
    assert upload.read_until(b"\r\n").startswith(b"HTTP/1.1 401")
    assert not worker.calls

    running.http.post("/", headers={"Authorization": "bearer first-key"})
    running.http.post("/", headers={"X-API-Key": "second-key", "Authorization": "Bearer theirs"})
    seen = [(call.header("Authorization"), call.header("X-API-Key")) for call in worker.calls]
    assert seen == [(None, None), ("Bearer theirs", None)]


def test_secrets_and_bodies_reach_no_log(proxy, worker, raw):
    flags = ("--api-key", "SECRET1", "--admin-token", "SECRET2")
    running = proxy(worker, *flags, token="SECRET2")
    key = "X-API-Key: SECRET1\r\nAuthorization: Bearer SECRET3\r\nCookie: SECRET4\r\n"
    raw(running, post("/work?gate=never&key=SECRET5", b"SECRET6", key))
    running.until_pool(running=1)
    shown = running.admin.get("/status").text + running.admin.get("/metrics").text
    for request in (
        post("/work?key=SECRET5&drop=1", b"SECRET6", key),
        post("/work", b"SECRET6", "Authorization: Bearer SECRET7\r\n"),
        b"GET http://user:SECRET8@host/ HTTP/1.1\r\nHost: t\r\n\r\n",
        b"SECRET9 / HTTP/1.1\r\n\r\n",
    ):
        shown += raw(running, request).answer().body.decode()
    running.close()
    assert len(running.stdout) == 5
    assert "SECRET" not in shown + "".join(running.stdout + running.stderr)


def test_the_json_log_says_why_a_request_waited(proxy, worker, raw, gates):
    running = proxy(worker, "--slots", 1, "--access-log", "json")
    raw(running, post("/work?gate=go&seconds=0.1"))
    until(lambda: worker.running)
    waiter = raw(running, post("/waiter", headers='X-Request-Id: say "hi"\r\n'))
    leaver = raw(running, post("/leaver"))
    running.until_pool(waiting=2)
    leaver.close()
    running.until_pool(waiting=1)
    gates.open("go")
    size = len(waiter.answer().body)
    until(lambda: len(running.stdout) == 3)
    entries = {entry["path"]: entry for entry in map(json.loads, running.stdout)}

    waited = entries["/waiter"]
    assert waited.pop("queue_ms") >= 100 and waited.pop("work_ms") > 0
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", waited.pop("time"))
    assert waited == {
        "id": 'say "hi"',
        "caller": "127.0.0.1",
        "method": "POST",
        "path": "/waiter",
        "status": 200,
        "grpc_status": None,
        "bytes": size,
        "pool": "default",
        "worker": worker.name,
        "model": None,
        "load_ms": 0,
        "waited_for": "slots_full",
        "attempts": 1,
        "error": None,
        "tenant": None,
        "input_tokens": None,
        "cached_tokens": None,
        "output_tokens": None,
        "tokens_estimated": False,
    }
    assert entries["/work"]["waited_for"] is None
    left = entries["/leaver"]
    assert (left["status"], left["error"], left["worker"]) == (499, "caller_left", None)


def test_a_callers_text_cannot_forge_fields_in_the_text_log(proxy, worker, raw):
    running = proxy(worker)
    raw(running, post("/a[b]", headers="X-Request-Id: x error=forged\r\n")).answer()
    raw(running, b"GET /\xc2\x9b2J HTTP/1.1\r\nHost: t\r\n\r\n").answer()
    until(lambda: len(running.stdout) == 2)
    assert re.fullmatch(
        rf"\S+ 127.0.0.1 POST /a\[b\] 200 \d+B pool=default worker={worker.name} "
        r"queue=[\d.]+ms work=[\d.]+ms id=x%20error=forged",
        running.stdout[0],
    )
    assert running.stdout[1].isascii() and running.stdout[1].isprintable()


def logged(is_json, **changes):
    lines = []
    absent = dict.fromkeys(("grpc_status", "waited_for", "error", "model", "tokens"))
    times = {"queue_seconds": 0.00996, "work_seconds": 1.23444, "load_seconds": 0.00004}
    usual = {"id": b"id", "caller": b"", "method": b"GET", "path": b"/", "status": 200}
    usual |= {"bytes_sent": 0, "pool": "p", "worker": "w", "attempts": 1, "tenant": ""}
    AccessLog(is_json, lines.append).add(Entry(**absent | times | usual | changes))
    return lines[0].decode("ascii")


def test_a_line_of_the_access_log_has_the_right_times():
    began, line = time.time(), logged(is_json=False)
    assert " queue=10.0ms work=1234.4ms load=0.0ms " in line
    assert began - 0.001 <= datetime.fromisoformat(line.split()[0]).timestamp() <= time.time()


def test_a_line_of_json_holds_any_text_and_number():
    name, size = 'a"\\\n\u202e\u00e9', 10**18 + 9
    line = json.loads(logged(is_json=True, model=name, tenant=name, id=b'"\\', bytes_sent=size))
    assert (line["model"], line["tenant"], line["id"], line["bytes"]) == (name, name, '"\\', size)
    assert (line["queue_ms"], line["work_ms"], line["load_ms"]) == (9.96, 1234.44, 0.04)
    assert line["caller"] is line["input_tokens"] is None and line["tokens_estimated"] is False


def test_only_visible_ascii_but_for_the_quote_is_logged_as_it_is():
    for code in range(256):
        is_plain = 32 < code < 127 and chr(code) != '"'
        assert printable(b"/%c" % code) == "/" + (chr(code) if is_plain else f"%{code:02X}")


def test_a_log_that_nobody_reads_does_not_stop_requests(worker):
    unread, stdout = os.pipe()
    arguments = ("proxy", "--listen", "127.0.0.1:0", "--admin", "off", worker.url)
    with subprocess.Popen(
        [*SNAKELINE, *arguments], stdout=stdout, stderr=subprocess.PIPE, text=True, env=clean_env()
    ) as process:
        try:
            with client(process.stderr.readline().split()[-1], timeout=10) as http:
                assert {http.post("/" + "a" * 1000).status_code for _ in range(300)} == {200}
        finally:
            process.kill()
            os.close(unread), os.close(stdout)
