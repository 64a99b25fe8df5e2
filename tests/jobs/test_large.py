"""Many large inputs and results at once."""

import asyncio
import json

import pytest

from snakeline.jobs.memory import Budget
from tests.support.jobs import answering
from tests.support.running import until


def test_large_jobs_run_and_are_read_together_without_taking_memory_for_bodies(
    before, worker, gates, background
):
    def echo(call):
        gates["go"].wait()
        return answering(b"application/json", call.body)(call)

    worker.script = echo
    # So much memory that only the store could hold the jobs back.
    jobs = before(worker, "/work", "--body-memory", "2GiB", slots=10)
    inputs = [letter * 5 * 2**20 for letter in "abcdefghij"]
    ids = [each.result() for each in [background(jobs.run, given) for given in inputs]]
    until(lambda: worker.running == len(ids))
    assert jobs.running.metric("held_bytes", kind="request", place="memory") == 0
    gates.open("go")
    until(lambda: jobs.counts()["completed"] == len(ids))
    reports = [each.result() for each in [background(jobs.status, job) for job in ids]]
    assert [
        (each["output"] == given, each["attempts"])
        for each, given in zip(reports, inputs, strict=True)
    ] == [(True, 1)] * 10
    assert jobs.running.metric("held_bytes", kind="request", place="disk") == 0


@pytest.mark.parametrize("job_store", ["valkey"], indirect=True)
def test_results_are_not_read_on_a_connection_that_the_store_limits(with_jobs, stores):
    store = stores("--client-output-buffer-limit", "pubsub 256kb 0 0")
    jobs = with_jobs("proxy", "--pull", "--state", store.url)
    job, worker = jobs.run("x" * 2**21), jobs.worker("a")
    worker.done(job, worker.take()["input"])
    assert len(jobs.status(job)["output"]) == 2**21
    assert jobs.running.metric("state_outages_total") == 0


@pytest.mark.parametrize("job_store", ["sqlite"], indirect=True)
def test_jobs_stay_in_the_store_while_running_ones_fill_their_half_of_the_room(
    before, worker, gates
):
    flags = "--body-memory", "1MiB", "--body-disk", "1MiB"
    jobs = before(worker, "/work?gate=go", *flags, slots=8)
    ids = [jobs.run("x" * 400_000) for _ in range(6)]
    jobs.run("small")
    until(lambda: worker.running == 3 and jobs.running.pool()["running"] == 7)
    assert jobs.post(f"cancel/{ids.pop(3)}").is_success
    assert jobs.running.http.post("/live", content=bytes(400_000)).is_success
    assert jobs.counts()["inProgress"] == 3
    gates.open("go")
    assert [jobs.until(job)["output"]["size"] for job in ids] == [
        len(json.dumps("x" * 400_000))
    ] * 5


def test_a_large_job_of_numbers_goes_through_as_written(before, worker, stand_ins):
    (hook,) = stand_ins(1)
    worker.script = lambda call: answering(b"application/json", call.body)(call)
    jobs = before(worker, "/work", "--webhook-host", hook.name)
    given = b'{"b":[%b1e999,NaN],"a":"\\ud800"}' % (b"3.10," * 100_000)

    def submit(input_):
        body = b'{"input":%b,"webhook":"%b/hook"}' % (input_, hook.url.encode())
        return jobs.post("runsync", content=body, headers={"Idempotency-Key": "k"})

    report = submit(given).content
    assert b'"output":%b}' % given.replace(b"NaN", b"null") in report
    assert submit(json.dumps(json.loads(given), sort_keys=True).encode()).content == report
    assert submit(given.replace(b"NaN", b"0")).status_code == 422
    assert submit(given.replace(b"NaN", b"")).json()["code"] == "bad_job"
    until(lambda: report in [call.body for call in hook.calls])


@pytest.mark.parametrize("kind", [b"application/jsonl", b"text/event-stream"])
@pytest.mark.parametrize("job_store", ["sqlite"], indirect=True)
def test_a_stream_keeps_its_order_through_long_and_many_items(before, worker, kind):
    items = [{"n": n} for n in range(2500)]
    items[1000] = {"long": "é" * 300_000}
    form = b"%b\n" if kind.endswith(b"jsonl") else b"data: %b\r\n\r\n"
    worker.script = answering(kind, b"".join(form % json.dumps(each).encode() for each in items))
    jobs = before(worker, "/work")
    job = jobs.run()
    assert jobs.until(job)["output"] == jobs.chunks(job) == items


def test_a_budget_serves_in_order_and_survives_cancelled_waiters():
    async def main():
        budget = Budget(lambda: 10)
        await budget.take(6)
        large, cancelled, small = (asyncio.create_task(budget.take(size)) for size in (50, 9, 1))
        await asyncio.sleep(0)
        cancelled.cancel()
        assert not (large.done() or small.done())
        budget.give_back(6)
        await large
        assert not small.done()
        budget.give_back(50)
        await small
        await budget.take(9)

    asyncio.run(main())
