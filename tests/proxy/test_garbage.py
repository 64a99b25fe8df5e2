"""What callers leave behind is freed at once. Cycles would pile up, and then cause a long pause."""

import signal
import sys
from pathlib import Path

import pytest

from tests.support.jobs import Jobs
from tests.support.raw import post
from tests.support.raw_http2 import message
from tests.support.running import IS_TUNED, until

WATCHED = (sys.executable, Path(__file__).parents[1] / "support" / "cycles.py")


@pytest.fixture
def watched(proxy):
    """Starts a proxy that must have made no cycle by the end of the test."""
    started = []

    def start(workers, *flags):
        started.append(running := proxy(workers, *flags, program=WATCHED))
        running.process.send_signal(signal.SIGUSR1)  # What starting has left does not count.
        running.said("in cycles:")
        return running

    yield start
    for running in started:
        until(lambda each=running: each.status()["usage"]["connections"] == 0)
        running.process.send_signal(signal.SIGUSR1)
        assert running.said("in cycles:(.*)", times=2)[1] == ""


def test_http_callers_that_finish_or_leave(watched, worker, raw):
    running = watched(worker, "--slots", 1)
    for target, status in (("/work", 200), ("/work?status=500", 500), ("/work?drop=1", 502)):
        with raw(running, post(target)) as caller:
            assert caller.answer().status == status
    with raw(running, b"nonsense\r\n\r\n") as caller:
        assert caller.answer().status == 400
    raw(running, post(body=bytes(100))[:-1]).close()
    with raw(running, post("/work?events=never")) as streamed:
        streamed.read_until(b"first")
        with raw(running, post()):
            running.until_pool(waiting=1)
        running.until_pool(waiting=0)


def test_follow_ups_and_streams_that_are_pinged(watched, keepers, raw):
    (worker,) = keepers()
    worker.kept.add("resp_1")
    running = watched(worker, "--slots", 1, "--stream-ping", "10ms")
    body = b'{"stream": true, "previous_response_id": "resp_1"}'
    for query in ("", "status=400"):
        with raw(running, post(f"/v1/responses?{query}", body)) as caller:
            assert caller.answer().body
    with raw(running, post("/v1/responses?gate=never", body)) as served:
        served.read_until(b": ping")
        with raw(running, post("/v1/responses", body)) as waiting:
            waiting.read_until(b": ping")
    running.until_pool(running=0, waiting=0)


@pytest.mark.skipif(not IS_TUNED, reason="h2 makes a cycle of each connection")
def test_grpc_callers_that_finish_or_leave(watched, grpc_worker, raw2):
    running = watched(grpc_worker, "--slots", 1)
    caller = raw2(running)
    caller.send(caller.head(1, "/test.Any/Echo"), caller.data(1, message(b"")))
    assert caller.outcome(1)["grpc-status"] == "0"
    for stream in (3, 5):
        caller.send(caller.head(stream, "/test.Any/Echo", ("gate", "never")))
        caller.send(caller.data(stream, message(b"")))
    running.until_pool(waiting=1)
    caller.close()
    grpc_worker.close()
    running.until_pool(running=0)


def test_workers_that_pull_jobs(watched, job_store):
    jobs = Jobs(watched([], "--pull", *job_store))
    id_ = jobs.run()
    assert jobs.worker("one").take()["id"] == id_
    jobs.running.http.close()


def test_jobs_that_are_large_or_refused(watched, job_store):
    jobs = Jobs(watched([], "--pull", "--job-limit", 1, *job_store))
    large, worker = "x" * 100_000, jobs.worker("one")
    id_ = jobs.run(large)
    assert jobs.post("run", json={"input": large}).headers["Snakeline-Error"] == "queue_full"
    worker.done(id_, worker.take()["input"])
    assert jobs.status(id_)["output"] == large
    jobs.running.http.close()
