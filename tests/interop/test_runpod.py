"""RunPod's own SDK, as client and as worker."""

import json

import pytest

from snakeline.workers.launch import free_port
from tests.support import runpod_sdk as sdk
from tests.support.running import until

START = """
import asyncio, json, runpod
runpod.api_key = "secret"
endpoint = runpod.Endpoint("default")
"""
CALLS = """
async def without_blocking():
    async with runpod.http_client.AsyncClientSession() as session:
        job = await runpod.AsyncioEndpoint("default", session).run({"give": "async"})
        return await job.output(timeout=30)

failing, endless, purged = (endpoint.run(x) for x in ({"raise": "k"}, {"seconds": 600}, {"a": 1}))
failing.output(timeout=30)
seen = [failing.status(), endpoint.purge_queue()["removed"] > 0, endless.cancel()["status"]]
seen += [endpoint.run_sync({"give": [1]}), asyncio.run(without_blocking())]
print(json.dumps([*seen, endpoint.health()["jobs"]["completed"]]))
"""
STREAMS = """
endless = endpoint.run({"words": ["c"], "seconds": 600})
for word in endless.stream():
    print(word, endless.cancel()["status"])
print(*endpoint.run({"words": ["a", "b"]}).stream())
"""


@pytest.fixture
def handler(with_jobs, tmp_path):
    def start(name, *flags, concurrency=1):
        # A user's own key for the hosted service, which the SDK sends in place of the token.
        (tmp_path / ".runpod").mkdir()
        (tmp_path / ".runpod" / "config.toml").write_text('[default]\napi_key = "hosted"')
        command = ("--", sdk.PYTHON, sdk.HANDLERS, name, concurrency)
        flags = ("--pull", "--health-interval", "1s", *flags)
        return with_jobs("run", *flags, *command, cwd=tmp_path, env=sdk.env_of("current", tmp_path))

    return start


def test_the_client(handler, tmp_path):
    jobs = handler("varied", "--api-key", "secret")
    printed = sdk.run_client(jobs.running, ["-c", START + CALLS], "current", tmp_path)
    assert json.loads(printed) == ["FAILED", True, "CANCELLED", [1], "async", 2]


def test_streams_end_even_when_cancelled(handler, tmp_path):
    jobs = handler("streaming")
    printed = sdk.run_client(jobs.running, ["-c", START + STREAMS], "current", tmp_path)
    assert printed.splitlines() == ["c CANCELLED", "a b"]


def test_an_async_handler(handler):
    jobs = handler("varied", "--slots", 3, concurrency=3)
    slow = jobs.run({"progress": "half", "seconds": 600}, policy={"executionTimeout": 3000})
    failing, large = jobs.run({"raise": "weights"}), jobs.run({"give": "é" * 2_000_000})
    until(lambda: jobs.status(slow).get("output") == "half")
    assert "KeyError" in json.loads(jobs.until(failing)["error"])["error_type"]
    assert jobs.until(large)["output"] == "é" * 2_000_000
    assert jobs.until(slow)["status"] == "TIMED_OUT"
    jobs.running.until_pool(running=0)

    jobs.running.process.terminate()
    assert jobs.running.wait() == 0
    assert "token=" not in "".join(jobs.running.stderr)


def test_a_result_that_the_sdk_never_posts_fails_the_job(handler):
    jobs = handler("varied", "--job-attempts", 2)
    assert "not JSON, on attempt 2" in jobs.until(jobs.run({"unsendable": 1}))["error"]


def test_a_blocking_handlers_result_comes_through_a_restart(with_jobs, tmp_path):
    flags = ("--pull", "--listen", free_port())
    jobs = with_jobs("proxy", *flags)
    with sdk.started_by_hand(jobs.running, "current", tmp_path) as start:
        worker = start("a")
        jobs.until(jobs.run({"seconds": 0}))
        job = jobs.run({"seconds": 3})
        jobs.until(job, "IN_PROGRESS")
        until(lambda: (tmp_path / "worker.log").read_text().count("Started") == 2)
        worker.suspend()
        jobs.running.process.kill()
        jobs.running.wait()
        jobs = with_jobs("proxy", *flags)
        worker.resume()
        assert {"status": "COMPLETED", "attempts": 1}.items() <= jobs.until(job).items()


def test_a_killed_workers_job_is_queued_again_though_its_pinger_lives(with_jobs, tmp_path):
    jobs = with_jobs("proxy", "--pull", "--health-timeout", "1s", "--health-interval", "1s")
    with sdk.started_by_hand(jobs.running, "current", tmp_path) as start:
        worker = start("a")
        jobs.until(jobs.run({"seconds": 0}))
        job = jobs.run({"seconds": 600})
        jobs.until(job, "IN_PROGRESS")
        (pinger,) = worker.children()
        try:
            worker.kill()
            jobs.until(job, "IN_QUEUE")
            assert pinger.is_running() and "a" in jobs.running.workers()
        finally:
            pinger.kill()


def test_a_blocking_handler_is_replaced_when_its_job_times_out(handler):
    jobs = handler("blocking")
    hung = jobs.run({"seconds": 600}, policy={"executionTimeout": 2000})
    assert jobs.until(jobs.run({"seconds": 0}))["status"] == "COMPLETED"
    assert (jobs.status(hung)["status"], jobs.running.pool()["workers"][0]["restarts"]) == (
        "TIMED_OUT",
        1,
    )
