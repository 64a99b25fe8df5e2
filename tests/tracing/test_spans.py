"""Spans, as a collector receives them from the real command."""

import grpc
import pytest

from snakeline.proxy import traceparent
from tests.support.collector import attributes
from tests.support.raw import post
from tests.support.repository import RepositoryStandIn
from tests.support.running import command, until

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
GIVEN = f"00-{TRACE}-{PARENT}-01"


def test_without_a_collector_the_header_passes_unchanged(proxy, worker):
    proxy(worker).http.post("/work", headers={"traceparent": GIVEN, "tracestate": "a=b"})
    assert [worker.calls[0].header(name) for name in ("traceparent", "tracestate")] == [
        GIVEN,
        "a=b",
    ]


def test_a_wait_and_its_work_join_the_callers_trace(proxy, worker, collector, raw, gates):
    running = proxy(worker, "--slots", 1, "--otlp", collector.url, "--stories", 0)
    raw(running, post("/work?gate=go", headers=f"traceparent: 00-{'1' * 32}-{PARENT}-00\r\n"))
    running.until_pool(running=1)
    caller = raw(running, post("/work?secret=1", headers=f"Traceparent: {GIVEN}\r\n"))
    running.until_pool(waiting=1)
    gates.open("go")
    id_ = caller.answer().header("X-Request-Id")

    whole, wait, work = collector.until_spans(3)
    assert [span.name for span in (whole, wait, work)] == ["snakeline default", "wait", "work"]
    assert (whole.trace_id.hex(), whole.parent_span_id.hex()) == (TRACE, PARENT)
    assert wait.parent_span_id == work.parent_span_id == whole.span_id
    assert whole.start_time_unix_nano <= wait.start_time_unix_nano < wait.end_time_unix_nano
    assert wait.end_time_unix_nano == work.start_time_unix_nano < whole.end_time_unix_nano
    assert attributes(whole).items() >= {"snakeline.request_id": id_, "url.path": "/work"}.items()
    assert list(attributes(wait)) == ["snakeline.wait.slots_full_ms"]
    assert attributes(collector.resources()[0].resource)["service.name"] == "snakeline"
    unsampled, sampled = (call.header("traceparent") for call in worker.calls)
    assert sampled == f"00-{TRACE}-{work.span_id.hex()}-01" and unsampled.endswith("-00")


def test_each_attempt_is_the_parent_of_its_own_worker(proxy, worker, collector):
    running = proxy(worker, "--otlp", collector.url)
    worker.script = lambda call: setattr(worker, "script", None) or call.sock.close()
    running.http.get("/work").raise_for_status()
    running.close()  # What is left is sent at the end.
    works = collector.named("work")
    told = [call.header("traceparent").split("-")[2] for call in worker.calls]
    assert [span.span_id.hex() for span in works] == told and len(set(told)) == 2
    assert [span.status.code for span in works] == [2, 0]


def test_a_load_and_a_job_have_spans(proxy, with_jobs, worker, gates, collector):
    repository = RepositoryStandIn(gates, {"m"})
    running = proxy(repository, "--models-per-worker", 1, "--otlp", collector.url)
    running.http.post("/v2/models/m/infer", json={"inputs": []}).raise_for_status()
    (load,) = until(lambda: collector.named("load"))
    assert attributes(load) == {"snakeline.model": "m"}
    repository.close()

    job = with_jobs("proxy", "--jobs", "--otlp", collector.url, worker.url).run()
    whole = until(lambda: collector.named("snakeline default")[1:])[0]
    assert attributes(whole)["snakeline.request_id"] == job
    assert whole.trace_id.hex() in worker.calls[0].header("traceparent")


def test_the_usual_variables_choose_the_sampler(proxy, worker, collector):
    running = proxy(worker, "--otlp", collector.url, env={"OTEL_TRACES_SAMPLER": "always_off"})
    running.http.post("/work", headers={"traceparent": GIVEN})
    running.close()
    assert worker.calls[0].header("traceparent").endswith("-00") and not collector.calls


def test_a_disabled_sdk_leaves_the_header_alone(proxy, worker, collector):
    running = proxy(worker, "--otlp", collector.url, env={"OTEL_SDK_DISABLED": "true"})
    running.http.post("/work", headers={"traceparent": GIVEN})
    assert worker.calls[0].header("traceparent") == GIVEN


def test_variables_that_the_sdk_refuses_are_reported_in_words(worker, collector):
    flags = ("--otlp", collector.url, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0")
    result = command("proxy", *flags, worker.url, env={"OTEL_BSP_MAX_QUEUE_SIZE": "10"})
    assert result.returncode and "OTEL_*" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(("status", "code"), [("INTERNAL", 2), ("NOT_FOUND", 0)])
def test_a_grpc_fault_fails_the_whole(proxy, grpc_worker, channel, collector, status, code):
    running = proxy(grpc_worker, "--otlp", collector.url)
    call = channel(running).unary_unary("/inference.GRPCInferenceService/ModelInfer")
    with pytest.raises(grpc.RpcError):
        call(b"\x0a\x01m", metadata=[("status", status)])
    running.close()
    assert [span.status.code for span in collector.named("snakeline default")] == [code]


def test_a_jobs_second_attempt_does_not_count_the_first_as_a_wait(with_jobs, worker, collector):
    jobs = with_jobs("proxy", "--jobs", "--otlp", collector.url, worker.url)
    jobs.running.until_state(worker.name, "ready")
    worker.script = lambda call: setattr(worker, "script", None) or call.sock.close()
    jobs.until(jobs.run())
    jobs.running.close()
    first, second = collector.named("work")
    began = min(s.start_time_unix_nano for s in collector.spans() if s.trace_id == second.trace_id)
    assert began > (first.start_time_unix_nano + first.end_time_unix_nano) / 2


def test_a_collector_that_is_gone_costs_one_warning(proxy, worker, collector):
    collector.close()
    running = proxy(worker, "--otlp", collector.url)
    assert running.http.post("/work").is_success
    running.said("spans may be lost")
    assert running.http.post("/work").is_success
    running.close()
    assert running.wait() == 0 and sum("spans may be lost" in line for line in running.stderr) == 1


@pytest.mark.parametrize("url", ["grpc://localhost:4317", "http://", "http://a:b@c", "http://a:x"])
def test_a_bad_address_is_refused(url):
    result = command("proxy", "--otlp", url, "127.0.0.1:1")
    assert result.returncode and "--otlp" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("values", "is_joined"),
    [
        ([GIVEN], True),
        ([f"01-{TRACE}-{PARENT}-09-more"], True),
        ([f"{GIVEN}-more"], False),
        ([GIVEN, GIVEN], False),
        ([GIVEN.upper()], False),
        ([f"ff-{TRACE}-{PARENT}-01"], False),
        ([f"00-{'0' * 32}-{PARENT}-01"], False),
        ([f"00-{TRACE}-{'0' * 16}-01"], False),
        ([""], False),
    ],
)
def test_only_a_valid_header_is_joined(values, is_joined):
    trace = traceparent.begin([(b"traceparent", v.encode()) for v in values], lambda *_: True)
    assert (trace.id == int(TRACE, 16)) == (trace.parent is not None) == is_joined
