"""With no flags, a backlog stays in snakeline's queue, and a wide worker loses no request."""

import time

import pytest

from snakeline.inference.protobuf import encode
from tests.support.grpc_standin import STREAM_INFER
from tests.support.learning import call_until, make_serial, slots_of
from tests.support.raw import post
from tests.support.running import until

BURST = 12


def test_streams_widen_a_worker_before_any_ends(proxy, worker, raw, gates):
    running = proxy(worker)
    streams = [raw(running, post(f"/work?events={number},end")) for number in range(40)]
    began = time.monotonic()
    for number, stream in enumerate(streams):
        stream.read_until(b"data: first")  # Else the next piece might be read with this one.
        gates.open(str(number))
    assert time.monotonic() - began < 20  # Silence alone would take longer.
    assert worker.running == 40 and not any(call.ended for call in worker.calls)
    gates.open("end")
    for stream in streams:
        stream.read_until(b"data: end")


def test_the_replies_on_inference_streams_widen_it_too(proxy, grpc_worker, channel, gates):
    def reply_thrice(call, messages, context):
        (request,) = messages
        yield from [request] * 3
        gates["end"].wait(60)

    grpc_worker._work = reply_thrice
    stream = channel(proxy(grpc_worker)).stream_stream(STREAM_INFER)
    calls = [stream(iter([encode(1, b"m")])) for _ in range(30)]
    try:
        until(lambda: grpc_worker.running == 30, timeout=20)
    finally:
        gates.open("end")
    assert [len(list(call)) for call in calls] == [3] * 30


def test_a_model_may_read_a_whole_stream_before_it_replies(proxy, grpc_worker, channel):
    grpc_worker._work = lambda call, messages, context: list(messages)[:1]
    stream, request = channel(proxy(grpc_worker)).stream_stream(STREAM_INFER), encode(1, b"m")
    replies = stream(iter([request] * 40))
    until(lambda: grpc_worker.calls and not grpc_worker.running, timeout=20)
    assert list(replies) == [request]


def test_jobs_that_stream_widen_it_too(with_jobs, worker, gates):
    jobs = with_jobs("proxy", "--jobs", "--job-route", "/work?events=second,end", worker.url)
    backlog = [jobs.run() for _ in range(BURST)]
    for job in backlog[:2]:
        until(lambda job=job: jobs.chunks(job))
    gates.open("second")
    until(lambda: worker.running == BURST, timeout=15)
    gates.open("end")
    assert {jobs.until(job)["status"] for job in backlog} == {"COMPLETED"}


def test_a_first_piece_alone_widens_nothing(proxy, worker, raw):
    """A server may send it before the call has had its turn."""
    running = proxy(worker)
    streams = [raw(running, post("/work?events=never")) for _ in range(BURST)]
    for stream in streams[:2]:
        stream.read_until(b"data: first")
    until(lambda: (pool := running.pool())["running"] + pool["waiting"] == BURST)
    assert worker.running <= 3  # Silence may have added one.


@pytest.mark.parametrize(
    ("flags", "headers"),
    [
        (("--queue-timeout", "2s"), ""),
        (("--queue-limit", 3), ""),
        (("--queue-limit", 0), ""),
        ((), "Snakeline-Timeout: 8s\r\n"),
    ],
    ids=["a short queue timeout", "a small queue", "no queue", "deadlines"],
)
def test_a_wide_worker_that_has_yet_to_answer_loses_nothing(
    proxy, worker, raw, gates, flags, headers
):
    running = proxy(worker, *flags)
    callers = [raw(running, post("/work?gate=go", headers=headers)) for _ in range(40)]

    def are_all_taken():
        return worker.running + running.pool()["waiting"] == 40

    until(are_all_taken if "--queue-limit" in flags else lambda: worker.running == 40)
    gates.open("go")
    assert [caller.answer().status for caller in callers] == [200] * 40


def test_long_polls_keep_no_call_out_for_good(proxy, worker, raw):
    running = proxy(worker, "--queue-timeout", "4s")
    for _ in range(2):
        raw(running, post("/work?gate=never"))
    until(lambda: worker.running == 2)
    assert running.http.get("/work").status_code == 200


def test_the_autoscaler_goes_by_the_learned_count(proxy, worker, raw, background):
    running = proxy(make_serial(worker), "--max-workers", 8)
    call_until(background, lambda: running.http.get("/work"), lambda: slots_of(running) == [1])
    until(lambda: running.pool()["scaling"]["work_per_worker"] == 1)
    for _ in range(6):
        raw(running, post("/work?gate=never"))
    until(lambda: running.pool()["scaling"]["wanted_workers"] >= 6)


def test_jobs_teach_the_count_and_wait_in_their_store(with_jobs, worker, gates, background):
    jobs = with_jobs("proxy", "--jobs", "--job-route", "/work", make_serial(worker).url)
    running = jobs.running
    call_until(background, lambda: jobs.until(jobs.run()), lambda: slots_of(running) == [1])
    worker.script = lambda call, work=worker.script: worker._pass("go") and work(call)
    backlog = [jobs.run() for _ in range(BURST)]
    until(lambda: worker.running)
    assert worker.running <= 2 and jobs.counts()["inQueue"] >= BURST - 3
    gates.open("go")
    assert {jobs.until(job)["status"] for job in backlog} == {"COMPLETED"}


def test_jobs_fill_a_wide_worker(with_jobs, worker, background):
    jobs = with_jobs("proxy", "--jobs", "--job-route", "/work?seconds=0.2", worker.url)
    call_until(background, lambda: jobs.until(jobs.run()), lambda: worker.peak > 4, callers=BURST)


def step(running, id_, **flags):
    body = {"parameters": {"sequence_id": id_, **flags}}
    return running.http.post("/v2/models/m/infer", json=body).raise_for_status()


def test_idle_sequences_keep_out_neither_new_ones_nor_learning(proxy, worker, raw, background):
    running = proxy(make_serial(worker))
    for id_ in range(1, 9):
        step(running, id_, sequence_start=True)
    until(lambda: len(running.stdout) >= 8)
    assert not any("slots_full" in line for line in running.stdout)
    assert running.workers()[worker.name]["sequences"] == 8

    call_until(background, lambda: running.http.get("/work"), lambda: slots_of(running) == [1 + 8])
    step(running, 9, sequence_start=True)
    step(running, 1, sequence_end=True)
    for _ in range(BURST):
        raw(running, post("/work?gate=never"))
    until(lambda: worker.running and running.pool()["waiting"] >= BURST - 2)
    assert worker.running <= 2


def test_the_steps_of_sequences_teach_the_count(proxy, worker, background):
    running, ids = proxy(make_serial(worker)), iter(range(1, 10**6))

    def short_sequence():
        step(running, id_ := next(ids), sequence_start=True)
        step(running, id_, sequence_end=True)

    call_until(background, short_sequence, lambda: slots_of(running) == [1])
