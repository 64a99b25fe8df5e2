"""Whether the cost holds at scale: large bodies, many streams, workers or connections, and time."""

import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks import servers
from benchmarks.bulk_workers import CHUNK
from benchmarks.cost import LOG_OFF, megabytes, microseconds_per_request, scheduler_dispatch
from benchmarks.load import LOAD_CORE, PROXY_CORE, wrk
from benchmarks.report import table, target

ROUNDS = 5
REQUEST = b"POST /echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}"
SOAK_MINUTES, WARM_UP_MINUTES = 15, 3


def _throughput(headings, size, at_least, **load):
    """`size` is the number of bytes that the caller reads for each unit."""

    def measure(server):
        before = server.cpu_seconds()
        with wrk(server, seconds=6, **load) as count:
            pass
        units = count[1] / size
        return units / 6, (server.cpu_seconds() - before) / units * 1e6

    with (
        servers.bulk_workers(LOAD_CORE) as ports,
        servers.haproxy_before(ports, slots=256, core=PROXY_CORE) as haproxy,
        servers.snakeline_before(ports, *LOG_OFF, "--slots", 256, core=PROXY_CORE) as ours,
    ):
        rounds = [[measure(haproxy), measure(ours)] for _ in range(ROUNDS)]
    rows = []
    for name, runs in zip(("HAProxy", "snakeline"), zip(*rounds, strict=True), strict=True):
        rate, cost = map(statistics.median, zip(*runs, strict=True))
        rows.append([name, f"{rate:,.0f}", f"{cost:,.1f}"])
    table(["", *headings], rows)
    ratio = statistics.median(own[0] / peer[0] for peer, own in rounds)
    target("throughput against HAProxy", ratio, at_least=at_least)


def large_bodies():
    headings = "MB a second, each way", "CPU for each MB, µs"
    _throughput(
        headings, size=1e6, at_least=0.7, connections=4, path="/echo", body="x" * 10_000_000
    )


def event_streams():
    headings = "Events a second", "CPU for each event, µs"
    _throughput(headings, size=len(CHUNK), at_least=1, connections=1000, path="/events/10000")


def many_workers():
    """The live figure includes the probes of all the workers."""
    sizes, flags = (10, 1000), (*LOG_OFF, "--slots", 1)
    with ExitStack() as stack:
        ports = stack.enter_context(servers.instant_workers(LOAD_CORE, count=max(sizes)))
        fronts = [
            stack.enter_context(servers.snakeline_before(ports[:size], *flags, core=PROXY_CORE))
            for size in sizes
        ]
        live = [[_while_alone(front, fronts) for front in fronts] for _ in range(ROUNDS)]
    cases = {
        "1,000 workers against 10, live": live,
        "The same, the scheduler alone": [
            [scheduler_dispatch(0, size) for size in sizes] for _ in range(ROUNDS)
        ],
        "100,000 waiting against 100, the scheduler alone": [
            [scheduler_dispatch(depth) for depth in (100, 100_000)] for _ in range(ROUNDS)
        ],
    }
    ratios = {name: statistics.median(b / a for a, b in runs) for name, runs in cases.items()}
    rows = [
        [
            name,
            *(f"{statistics.median(c):.1f}" for c in zip(*runs, strict=True)),
            f"{ratios[name]:.2f}",
        ]
        for name, runs in cases.items()
    ]
    table(["CPU per dispatch, µs", "Few", "Many", "Ratio"], rows)
    target("the highest ratio", max(ratios.values()), at_most=1.5)


def _while_alone(front, fronts):
    """The others' probes would take from its core."""
    others = [psutil.Process(each.pid) for each in fronts if each is not front]
    for other in others:
        other.suspend()
    try:
        time.sleep(1)  # For the probes that it has missed.
        return microseconds_per_request(front)
    finally:
        for other in others:
            other.resume()


def idle_connections():
    with (
        servers.instant_workers() as ports,
        servers.snakeline_before(ports, *LOG_OFF) as server,
        ExitStack() as stack,
    ):
        before = megabytes(server)
        for _ in range(10_000):
            sock = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            sock.sendall(REQUEST)
            if not sock.recv(4096).startswith(b"HTTP/1.1 200"):
                raise RuntimeError("a request failed")
        more = megabytes(server) - before
    target("MB for 10,000 idle connections, and the story of each one's request", more, at_most=100)


def _abort(port, chance):
    """Leave while uploading, while waiting, or in the middle of a stream."""
    upload = REQUEST.replace(b"Length: 2", b"Length: 99999") + bytes(5000)
    text = chance.choice((upload, REQUEST, REQUEST.replace(b"echo", b"events/100")))
    with socket.create_connection(("127.0.0.1", port)) as sock:
        sock.sendall(text)
        time.sleep(chance.choice((0, 0.001, 0.03)))


def soak():
    """Small requests, streams, large bodies, gRPC calls and callers that hang up, all at once."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plain = stack.enter_context(servers.bulk_workers(LOAD_CORE))
        grpc = stack.enter_context(servers.instant_workers(LOAD_CORE, grpc=True))
        urls = [f"127.0.0.1:{one}?grpc={other}" for one, other in zip(plain, grpc, strict=True)]
        program = (sys.executable, Path(__file__).with_name("watched.py"), scratch / "pauses")
        flags = (*LOG_OFF, "--slots", 32, "--health", "tcp")
        server = stack.enter_context(
            servers.snakeline("proxy", *flags, *urls, core=PROXY_CORE, program=program)
        )
        (scratch / "message").write_bytes(bytes(5))
        calls = (
            f"taskset -c {LOAD_CORE} h2load -c2 -m16 -D60 -d {scratch}/message "
            f"-Hcontent-type:application/grpc http://127.0.0.1:{server.port}/test.Model/Predict"
        )
        rows, chance, process = [], random.Random(1), psutil.Process(server.pid)
        for minute in range(1, SOAK_MINUTES + 1):
            with (
                subprocess.Popen(calls.split(), stdout=subprocess.PIPE, text=True) as load,
                wrk(server, 200, 60, "/echo") as small,
                wrk(server, 50, 60, "/events/100"),
                wrk(server, 1, 60, "/echo", "x" * 1_000_000),
            ):
                end, samples = time.monotonic() + 58, []
                while time.monotonic() < end:
                    _abort(server.port, chance)
                    samples.append((megabytes(server), process.num_fds()))
                served = int(re.search(r"(\d+) succeeded", load.communicate()[0])[1])
            medians = (round(statistics.median(each)) for each in zip(*samples, strict=True))
            rows.append([minute, small[0] + served, len(samples), *medians])
        pauses = [float(line) for line in (scratch / "pauses").read_text().split()]
    table(["Minute", "Small requests and calls", "Aborts", "MB", "Descriptors"], rows)
    warm = rows[WARM_UP_MINUTES - 1]
    target("memory at the end, against that when warm", rows[-1][3] / warm[3], at_most=1.05)
    target("descriptors, likewise", rows[-1][4] / warm[4], at_most=1.05)
    target(f"ms of the longest of {len(pauses):,} collections", max(pauses, default=0), at_most=20)
