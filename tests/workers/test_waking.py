"""Whatever needs a worker wakes a pool that has none, except probes and scrapes."""

from websockets.sync.client import connect

from tests.support import models
from tests.support.raw import post
from tests.support.running import STAND_IN, until

TO_ZERO = ("--min-workers", 0, "--max-workers", 3, "--scale-down-after", "200ms")
PROBES = ("/readyz", "/health", "/v2/health/ready", "/metrics", "/_stcore/health")


def test_bypass_routes_and_broadcasts_wake_it_and_probes_do_not(snakeline):
    running = snakeline("run", *TO_ZERO, *STAND_IN, "{port}")
    until(lambda: not running.workers())
    answers = [running.http.get(path) for path in PROBES]
    answers.append(running.http.get("/", headers={"User-Agent": "kube-probe/1.31"}))
    assert {each.headers["Snakeline-Error"] for each in answers} == {"no_worker"}
    assert not any("from 0 to 1" in line for line in running.stderr)
    for method, path in [("GET", "/v1/models"), ("POST", "/v2/repository/models/m/load")]:
        assert running.http.request(method, path).json()["target"] == path
        until(lambda: running.http.get("/health") and not running.workers())


def test_a_websocket_wakes_it_and_keeps_it_awake(snakeline):
    running = snakeline("serve", "tests.support.models.web_app:app", *TO_ZERO, env=models.ENV)
    until(lambda: not running.workers())
    with connect(f"ws://127.0.0.1:{running.port}/ws", open_timeout=60, proxy=None) as socket:
        socket.send("hello")
        assert socket.recv() == "hello"
    running.said("from 1 to 0", times=2)


def test_the_wait_is_bounded_and_asks_keda_for_one_worker(snakeline, worker, raw):
    worker.close()
    flags = ("--queue-limit", 2, "--work-per-worker", 1, "--scale-wait", "1m")
    running = snakeline("proxy", *TO_ZERO, *flags, worker.url, ready=False)
    assert running.http.get("/docs", headers={"Snakeline-Timeout": "50ms"}).status_code == 504
    callers = [raw(running, b"GET /docs HTTP/1.1\r\nHost: t\r\n\r\n") for _ in range(2)]
    until(lambda: running.metric("work") == 1 and running.metric("wanted_workers") == 1)
    assert raw(running, post("/v2/repository/index")).answer().json()["code"] == "queue_full"
    for caller in callers:
        caller.close()
    until(lambda: running.metric("work") == 0)


def test_the_wait_ends_at_the_queue_timeout(snakeline, worker):
    worker.close()
    running = snakeline("proxy", "--queue-timeout", "100ms", worker.url, ready=False)
    assert "(--queue-timeout)" in running.http.get("/docs").json()["detail"]
