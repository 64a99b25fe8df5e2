"""How long other callers wait, and how much memory it takes, while a heavy request is served.

A large job in Valkey can hold others up for longer than the target. In a group a request gets its
slot from Valkey, which serves nobody while it stores such a job. Beside a worker that pulls, the
small call asks for the jobs' health, which needs no slot.

Memory includes the bodies that wait, up to `--body-memory`. A job's memory is copies of its input
and result, some of them SQLite's. The loop's CPU time is counted in ticks of a few ms.
"""

import gzip
import json
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from http.client import HTTPConnection
from multiprocessing import get_context
from pathlib import Path

import grpc

from benchmarks import servers
from benchmarks.report import table, target
from snakeline.inference.protobuf import encode
from tests.support.valkey import Valkey

MIB = 2**20
ROUNDS = 3
TOKEN = "a-token-for-the-benchmark"
PLACED = ("--models-per-worker", 2, "--alias", "latest=m")
PULLED = ("--pull", "--pull-token", TOKEN)


def _numbers(mebibytes, each=b"0,"):
    return b"[%b0]" % (each * ((mebibytes * MIB - 200) // len(each)))


def _call(server, path, body=None, headers=None):
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        answer = response.read()
        assert response.status == 200, answer[:300]
        return answer


def _post(path, body, headers=None):
    return lambda server, _: _call(server, path, body, headers)


def _infer(message, compression=None):
    """Its model is unknown, so it is refused once it has been read."""

    def send(server, _):
        with grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel, suppress(grpc.RpcError):
            call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
            call(message, compression=compression)

    return send


def _job(input_, has_a_key=False, is_pulled=False):
    """It is submitted, run, reported to a webhook, and read."""
    result = b'{"output":%b}' % input_

    def run(server, worker):
        headers = {"Idempotency-Key": str(time.time_ns())} if has_a_key else {}
        start = b'{"webhook":"http://127.0.0.1:%d/hook","input":' % worker
        body = [start, input_, b"}"]
        headers["Content-Length"] = str(sum(map(len, body)))
        job = json.loads(_call(server, "/jobs/default/run", body, headers))["id"]
        if is_pulled:
            _call(server, f"/jobs/default/job-take/a?token={TOKEN}")
            _call(server, f"/jobs/default/job-done/a/{job}?token={TOKEN}", result)
        while b'"IN_' in (report := _call(server, f"/jobs/default/status/{job}"))[:100]:
            time.sleep(0.05)
        assert b'"COMPLETED"' in report[:100], report[:300]
        time.sleep(0.3)  # The webhook is sent meanwhile.

    return run


def _together(count, send):
    def send_all(server, worker):
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(lambda _: send(server, worker), range(count)))

    return send_all


def _cases():
    """Each has a name, snakeline's flags, and what sends the heavy input."""
    tensor = b'{"inputs":%b,"parameters":{"sequence_id":0}}' % _numbers(16)
    bomb = _post("/v2/models/x/infer", gzip.compress(tensor), {"Content-Encoding": "gzip"})
    yield "16 KB of gzip that inflates to 16 MiB", (), bomb
    yield "20 of those at once", (), _together(20, bomb)
    named = partial(_post, "/v1/embeddings")
    aliased = named(b'{"input":%b,"model":"latest"}' % _numbers(16))
    yield (
        "16 MiB of JSON under placement",
        PLACED,
        named(b'{"input":%b,"model":"m"}' % _numbers(16)),
    )
    yield "The same, renamed for an alias", PLACED, aliased
    yield "10 of those at once", PLACED, _together(10, aliased)
    tokens = _post("/v1/completions", b'{"prompt":%b}' % _numbers(4, b"1234,"))
    yield "4 MiB of token ids", ("--affinity", "prefix"), tokens
    zeros = encode(7, bytes(250 * MIB)) + encode(1, b"x")
    yield "gRPC that inflates to 250 MiB", PLACED, _infer(zeros, grpc.Compression.Gzip)
    yield "gRPC with 2 million fields", PLACED, _infer(encode(4, b"") * 2_000_000)

    def pushed(route):
        return "--jobs", "--job-route", route

    numbers, as_json = _numbers(19), pushed("/echo/application/json")
    yield "A job of 19 MiB of numbers, and a result as large", as_json, _job(numbers)
    yield "The same, with an `Idempotency-Key`", as_json, _job(_numbers(19, b"0.123,"), True)
    yield "The same, in Valkey", (*as_json, "--state"), _job(numbers)
    yield "The same, for a worker that pulls", PULLED, _job(numbers, is_pulled=True)
    yield "The same, pulled and in Valkey", (*PULLED, "--state"), _job(numbers, is_pulled=True)
    yield "5 such jobs at once", as_json, _together(5, _job(numbers))
    yield "A result that is one line of 19 MiB", pushed("/echo/application/jsonl"), _job(numbers)
    yield "A result of 200,000 lines", pushed("/lines"), _job(b"200000")


def megabytes(server, name):
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(re.search(rf"{name}:\s*(\d+)", status)[1]) / 1000


def _longest_waits(server, path, running):
    """By the clock, and in the CPU time of the loop's thread, to which no other program adds."""

    def clocks():
        used = Path(f"/proc/{server.pid}/schedstat").read_text().split()[0]
        return time.monotonic() * 1e3, int(used) / 1e6

    longest = 0, 0
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        while running.exists():
            before = clocks()
            connection.request("GET", path)
            connection.getresponse().read()
            took = [end - start for start, end in zip(before, clocks(), strict=True)]
            longest = tuple(map(max, longest, took))
            time.sleep(0.001)
    return longest


def while_another_calls(server, path, send):
    """The other caller has a process of its own, so that it never waits for the sender's GIL."""
    with (
        ProcessPoolExecutor(1, get_context("spawn")) as other,
        tempfile.NamedTemporaryFile() as running,
    ):
        other.submit(megabytes, server, "VmRSS").result()  # It has now imported this module.
        waits = other.submit(_longest_waits, server, path, Path(running.name))
        began = time.monotonic()
        send()
        took = time.monotonic() - began
        running.close()
        return *waits.result(), took


def _measure(worker, flags, send):
    is_pulled = "--pull" in flags
    with ExitStack() as stack:
        if "--state" in flags:
            store = Valkey(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            stack.callback(store.kill)
            flags = (*flags, store.url)
        elif is_pulled or "--jobs" in flags:
            flags = (*flags, "--job-store", "{dir}/jobs.db")
        if is_pulled or "--jobs" in flags:
            flags = (*flags, "--webhook-host", f"127.0.0.1:{worker}")
        flags = flags if is_pulled else (*flags, "--slots", 64)
        server = stack.enter_context(servers.snakeline_before([worker] * (not is_pulled), *flags))
        if "--webhook-host" in flags:  # The first webhook imports its client.
            _job(b"1", is_pulled=is_pulled)(server, worker)
        path = "/jobs/default/health" if is_pulled else "/small"
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # This resets its peak.
        at_rest = megabytes(server, "VmRSS")
        rounds = [
            while_another_calls(server, path, partial(send, server, worker)) for _ in range(ROUNDS)
        ]
        medians = [sorted(column)[ROUNDS // 2] for column in zip(*rounds, strict=True)]
        return *medians, megabytes(server, "VmHWM") - at_rest


def others_wait():
    with servers.echo_worker() as (worker,):
        found = {name: _measure(worker, flags, send) for name, flags, send in _cases()}
    table(
        [
            "",
            "Others wait, ms",
            "The loop's CPU in one wait, ms",
            "It takes, s",
            "Extra memory, MB",
        ],
        [
            [name, f"{wait:.0f}", f"{cpu:.0f}", f"{took:.1f}", f"{memory:.0f}"]
            for name, (wait, cpu, took, memory) in found.items()
        ],
    )
    target("the longest wait, ms", max(each[0] for each in found.values()), at_most=50)
