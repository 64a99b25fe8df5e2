"""In a group, the store counts a limited tenant's job before a worker that pulls may have it."""

import socket
from contextlib import closing

import pytest

from tests.support.jobs import Jobs
from tests.support.running import until
from tests.support.tenants import tenant
from tests.support.valkey import Link

ONE_AT_A_TIME = tenant("a", max_running=1) + "[pools.default]\npull = true\n"


@pytest.fixture
def member(up):
    return lambda state: Jobs(up(ONE_AT_A_TIME, "--state", state, is_ready=False), key="a")


def test_a_running_job_outlasts_its_leader(member, valkey):
    leader, other = member(valkey.url), member(valkey.url)
    leader.running.until_members(2)
    job, worker = leader.run(), leader.worker("w")
    assert worker.take()["id"] == job
    leader.running.process.kill()
    worker.jobs = other
    worker.done(job, "kept")
    assert {"output": "kept", "attempts": 1}.items() <= other.status(job).items()


def test_a_worker_may_stop_asking_while_the_store_is_counting(member, valkey, raw):
    with closing(Link(valkey.port)) as link:
        jobs = member(f"valkey://127.0.0.1:{link.port}")
        running, busy, fickle = jobs.running, jobs.worker("busy"), jobs.worker("fickle")
        first, second = jobs.run(), jobs.run()
        assert busy.take()["id"] == first
        token = running.said(r"RUNPOD_AI_API_KEY=(\w+)")[1]
        head = f"HTTP/1.1\r\nHost: test\r\nAuthorization: {token}\r\n"
        take = raw(running, f"GET {jobs.base}/job-take/fickle {head}\r\n".encode())
        running.until_state("fickle", "ready")

        link.stall()
        result = f"POST {jobs.base}/job-done/busy/{first} {head}Content-Length: 2\r\n\r\n{{}}"
        done = raw(running, result.encode())
        until(lambda: running.workers()["fickle"]["running"])
        take.sock.shutdown(socket.SHUT_WR)
        take.read_to_end()
        link.mend()
        assert done.answer().status == 200
        until(lambda: not running.workers()["fickle"]["running"])
        assert fickle.take()["id"] == second
    assert not any("internal error" in line for line in running.stderr)
