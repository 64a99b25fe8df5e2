"""The waits that end without a worker are the longest, so no percentile may leave them out."""

from tests.support.raw import post


def test_a_request_that_timed_out_in_the_queue_counts(proxy, worker, raw):
    running = proxy(worker, "--slots", 1, "--queue-timeout", "200ms")
    assert running.http.post("/work").status_code == 200
    raw(running, post("/work?gate=never"))
    running.until_pool(running=1)
    assert running.http.post("/work").headers["Snakeline-Error"] == "queue_timeout"

    recent = running.pool()["recent"]
    assert recent["requests"] == 2 and recent["queue_ms"]["p99"] >= 199
    assert running.metric("wait_seconds_count") == 2
    assert running.metric("wait_seconds_sum") >= 0.199
