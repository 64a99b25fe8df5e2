"""A preflight and a model's docs page need no key. All else does."""

from tests.support.raw import post
from tests.support.running import until

ASKS = {"Origin": "https://page.test", "Access-Control-Request-Method": "POST"}
LINES = "".join(f"{name}: {value}\r\n" for name, value in ASKS.items())


def tell_all(call):
    call.sock.sendall(
        b"HTTP/1.1 200 OK\r\nAccess-Control-Allow-Origin: https://page.test\r\nVary: Origin\r\n"
        b"Set-Cookie: secret\r\nContent-Length: 6\r\n\r\nsecret"
    )
    return True


def test_a_preflight_reaches_a_busy_worker_with_nothing_but_its_question(proxy, worker, raw, raw2):
    running = proxy(worker, "--api-key", "k", "--worker-key", "theirs", "--slots", 1)
    raw(running, post("/work?gate=never", headers="X-API-Key: k\r\n"))
    until(lambda: worker.running)
    worker.script = tell_all
    extras = {"Snakeline-Tenant": "t", "X-HTTP-Method-Override": "POST", "Authorization": "Basic x"}
    answer = running.http.options("/v1/models", headers=ASKS | extras)
    assert answer.headers["Access-Control-Allow-Origin"] == "https://page.test"
    assert "secret" not in f"{answer.text} {answer.headers}"
    assert "Snakeline-Worker" not in answer.headers
    call = worker.calls[-1]
    assert (call.method, call.header("Origin")) == ("OPTIONS", "https://page.test")
    assert [name for name in extras if call.header(name)] == []

    caller, asks = raw2(running), [(name.lower(), value) for name, value in ASKS.items()]
    caller.send(caller.head(1, "/work", *asks, grpc=False, end=True, method="OPTIONS"))
    assert caller.outcome(1)["vary"] == "Origin"

    del worker.calls[:]
    assert running.http.options("/flush_cache", headers=ASKS).status_code == 204
    for number, more in enumerate([{"grpc": True, "end": True}, {"grpc": False}]):
        caller.send(caller.head(3 + 2 * number, "/work", *asks, method="OPTIONS", **more))
        outcome = caller.outcome(3 + 2 * number)
        assert "401" in outcome.values() or outcome["grpc-status"] == "16"
    for request in (
        f"GET /work HTTP/1.1\r\n{LINES}\r\n",
        "GET /docs HTTP/1.1\r\n\r\n",
        "OPTIONS /work HTTP/1.1\r\nOrigin: https://page.test\r\n\r\n",
        "OPTIONS /work HTTP/1.1\r\nAccess-Control-Request-Method: POST\r\n\r\n",
        f"OPTIONS /work HTTP/1.1\r\n{LINES}Content-Length: 1\r\n\r\nx",
        f"OPTIONS /work HTTP/1.1\r\n{LINES}Content-Length: 1\r\n\r\n",
        f"OPTIONS /work HTTP/1.1\r\n{LINES}Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        f"OPTIONS /work HTTP/1.1\r\n{LINES}Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
    ):
        with_host = request.replace("\r\n", "\r\nHost: t\r\n", 1).encode()
        assert raw(running, with_host).answer().status == 401, request
    assert not worker.calls


def test_without_a_worker_a_page_may_send_its_call_and_read_the_refusal(snakeline, worker):
    worker.close()
    running = snakeline("proxy", "--api-key", "k", worker.url, ready=False)
    consent = running.http.options("/work", headers=ASKS | {"Access-Control-Request-Headers": "a"})
    assert (consent.status_code, consent.headers["Access-Control-Allow-Headers"]) == (204, "a")
    assert running.pool()["waiting"] == 0
    page = {"Origin": "https://page.test"}
    for headers, status, allowed in [
        (page | {"X-API-Key": "k"}, 503, "*"),
        (page | {"Authorization": "Bearer wrong"}, 401, "*"),
        (page, 401, None),  # No preflight came before this one.
        ({"X-API-Key": "k"}, 503, None),
    ]:
        answer = running.http.get("/health", headers=headers)
        assert answer.status_code == status
        assert answer.headers.get("Access-Control-Allow-Origin") == allowed


def test_the_front_gives_a_models_page_and_nothing_about_the_model(serve_model):
    running = serve_model("Typed", "--api-key", "k")
    page = running.http.get("/docs")
    assert page.status_code == 200 and "Snakeline-Worker" not in page.headers
    assert "API key" in page.text and "Typed" not in page.text
    assert running.http.head("/docs").headers["Content-Length"] == str(len(page.content))
    for path in ("/", "/openapi.json", "/docs/", "/docs/../predict"):
        assert running.http.get(path).status_code == 401
    assert running.http.post("/docs").status_code == 401
    assert running.http.options("/nothing", headers=ASKS).content == b""
