"""What HTTP asks of a proxy: Via and loops, Date, a 426's Upgrade, Max-Forwards and Forwarded."""

import re
from email.utils import parsedate_to_datetime

from snakeline.workers.launch import free_port
from tests.support.raw import post
from tests.support.running import client


def test_two_dispatchers_that_list_each_other_refuse_the_loop_at_once(snakeline):
    flags = "--health", "tcp", "--slots", 1, "--health-interval", "50ms"
    port = free_port()
    first = snakeline("proxy", *flags, f"127.0.0.1:{port}", ready=False)
    second = snakeline("proxy", *flags, "--listen", f"127.0.0.1:{port}", first.url)
    first.until_state(f"127.0.0.1:{port}", "ready")
    answers = [first.http.post("/work?a=1", json=[1]), first.http.get("/health")]
    answers.append(second.http.get("/metrics"))
    for answer in answers:
        assert (answer.status_code, answer.json()["code"]) == (508, "proxy_loop")
        assert "unchanged" in answer.json()["detail"]


def test_each_dispatcher_of_a_chain_signs_with_the_version_that_it_got(
    snakeline, proxy, worker, raw, raw2
):
    outer = snakeline("proxy", proxy(worker).url)
    assert outer.http.post("/work", headers={"Via": "1.1 cdn (x)"}).status_code == 200
    raw(outer, b"GET /work HTTP/1.0\r\n\r\n").answer()
    caller = raw2(outer)
    caller.send(caller.head(1, "/work", ("forwarded", "for=a"), grpc=False, end=True))
    assert "date" in caller.outcome(1)
    vias = [call.header("Via") for call in worker.calls]
    one, other = re.findall(r"snakeline-[0-9a-f]{8}", vias[0])
    assert one != other
    assert vias == [f"{first} {one}, 1.1 {other}" for first in ("1.1 cdn (x), 1.1", "1.0", "2")]
    assert worker.calls[-1].header("Forwarded").count(', for=127.0.0.1;host="t";proto=http') == 2


def test_a_worker_may_call_its_own_front_with_the_headers_that_it_got(proxy, worker):
    def count_down(call):
        status = 200
        if left := int(call.body):
            headers = [each for each in call.headers if each[0] != "Content-Length"]
            with client(running.url) as http:
                status = http.post(call.target, headers=headers, content=str(left - 1)).status_code
        call.sock.sendall(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % status)
        return True

    worker.script = count_down
    running = proxy(worker, "--slots", 20)
    assert running.http.post("/work", content="9").status_code == 200
    assert running.http.post("/work", content="10").status_code == 508


def test_the_small_duties(proxy, worker, raw, raw2):
    running = proxy(worker)

    def sent(request):
        assert raw(running, request).answer().status == 200
        return worker.calls[-1]

    def asking(method, count):
        head = f"{method} /a?b HTTP/1.1\r\nHost: t\r\nCookie: secret\r\nMax-Forwards: {count}"
        return f"{head}\r\n\r\n".encode()

    # Max-Forwards
    assert raw(running, asking("OPTIONS", 0)).answer().status == 200
    echo = raw(running, asking("TRACE", "00")).answer()
    assert echo.body == b"TRACE /a?b HTTP/1.1\r\nHost: t\r\nMax-Forwards: 00\r\n\r\n"
    assert raw(running, asking("TRACE", "-1")).answer().header("Snakeline-Error") == "bad_header"
    caller = raw2(running)
    caller.send(caller.head(1, "/", ("max-forwards", "0"), grpc=False, end=True, method="OPTIONS"))
    assert caller.outcome(1)[":status"] == "200" and not worker.calls
    for method, given, left in [
        ("OPTIONS", 1, "0"),
        ("TRACE", "9" * 5000, "9" * 9),
        ("GET", 0, "0"),
    ]:
        assert sent(asking(method, given)).header("Max-Forwards") == left

    # Forwarded
    own = 'for=127.0.0.1;host="test";proto=http'
    assert sent(post()).header("Forwarded") is None
    twice = 'Forwarded: for="[::2]"\r\nForwarded: for=b\r\n'
    assert sent(post(headers=twice)).header("Forwarded") == f'for="[::2]", for=b, {own}'
    assert sent(post(headers='Forwarded: for="a\r\n')).header("Forwarded") == f"for=unknown, {own}"

    # Date and Upgrade
    assert parsedate_to_datetime(running.http.post("/").headers["Date"]).tzname() == "UTC"
    worker.script = lambda call: call.sock.sendall(
        b"HTTP/1.1 %b X\r\ndate: then\r\nUpgrade: websocket\r\nConnection: Upgrade, close\r\n"
        b"Content-Length: 2\r\n\r\nno" % call.target[1:].encode()
    )
    refusal, offer = (raw(running, post(target)).answer() for target in ("/426", "/200"))
    assert [refusal.header(name) for name in ("Upgrade", "Connection", "Date")] == [
        *("websocket", "Upgrade", "then")
    ]
    assert (refusal.body, offer.header("Upgrade")) == (b"no", None)
    caller.send(caller.head(3, "/426", grpc=False, end=True))
    fields = caller.outcome(3)
    assert fields[":status"] == "426" and "upgrade" not in fields  # HTTP/2 forbids it.
