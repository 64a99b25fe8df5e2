"""What snakeline itself costs, in front of workers that cost next to nothing."""

import os
import re
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager

import psutil

from benchmarks import servers
from benchmarks.report import table, target
from snakeline.core.scheduler import Policy, Scheduler
from snakeline.core.ticket import CALLS, Result, Ticket
from snakeline.core.worker import Worker

# The proxy has one core to itself; the load and the workers share another.
PROXY_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
ROUNDS = 7
LOG_OFF = ("--access-log", "off")
POST = """
wrk.method = "POST"
wrk.body = '%s'
wrk.headers["Content-Type"] = "application/json"
"""


@contextmanager
def wrk(server, connections, seconds, path="/predict", body='{"text":"hello"}'):
    """Yields a list, which holds the number of requests once the load has ended."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(POST % body)
        script.flush()
        command = (
            f"taskset -c {LOAD_CORE} wrk -t1 -c{connections} -d{seconds}s --timeout 30s "
            f"-s {script.name} http://127.0.0.1:{server.port}{path}"
        )
        with subprocess.Popen(command.split(), stdout=subprocess.PIPE, text=True) as load:
            count = []
            yield count
            output = load.communicate()[0]
    if "Non-2xx" in output or "Socket errors" in output:
        raise RuntimeError(f"requests failed:\n{output}")
    count.append(int(re.search(r"(\d+) requests in", output)[1]))


def microseconds_per_request(server):
    before = server.cpu_seconds()
    with wrk(server, connections=16, seconds=3) as count:
        pass
    return (server.cpu_seconds() - before) / count[0] * 1e6


def cpu_per_request():
    with (
        servers.instant_workers(LOAD_CORE) as ports,
        servers.haproxy_before(ports, slots=256, core=PROXY_CORE) as haproxy,
        servers.snakeline_before(ports, *LOG_OFF, core=PROXY_CORE) as quiet,
        servers.snakeline_before(ports, core=PROXY_CORE) as logging,
    ):
        peers = {"HAProxy": haproxy, "snakeline": quiet, "snakeline, access log on": logging}
        rounds = [[*map(microseconds_per_request, peers.values())] for _ in range(ROUNDS)]
    rows, ratios = [], {}
    for column, name in enumerate(peers):
        each = [costs[column] / costs[0] for costs in rounds]
        ratios[name] = statistics.median(each)
        cost = statistics.median(costs[column] for costs in rounds)
        rows.append(
            [name, f"{cost:.1f}", f"{ratios[name]:.2f}", f"{min(each):.2f} to {max(each):.2f}"]
        )
    table(["CPU per small request", "µs", "Against HAProxy", "Range over the rounds"], rows)
    target("CPU against HAProxy", ratios["snakeline"], at_most=3)


def _megabytes(server):
    return psutil.Process(server.pid).memory_info().rss / 1e6


def _live_dispatch(ports, waiting):
    """CPU per request and added memory, while closed-loop callers keep that many waiting."""
    flags = (*LOG_OFF, "--slots", 1)
    with servers.snakeline_before(ports, *flags, core=PROXY_CORE) as server:

        def served():
            return sum(worker["requests"] for worker in server.status()["pools"][0]["workers"])

        idle_memory = _megabytes(server)
        with wrk(server, connections=waiting + len(ports), seconds=9):
            servers.wait_for(lambda: server.status()["pools"][0]["waiting"] >= 0.9 * waiting, 4)
            count, cpu = served(), server.cpu_seconds()
            time.sleep(4)
            cost = (server.cpu_seconds() - cpu) / (served() - count) * 1e6
            return cost, _megabytes(server) - idle_memory


def _scheduler_dispatch(waiting, dispatches=200_000):
    scheduler = Scheduler(Policy(waiting + 1, queue_timeout=300, stuck_timeout=600, retries=1))
    for number in range(servers.WORKERS):
        worker = Worker(str(number), {CALLS: 1})
        scheduler.add_worker(worker, 0)
        scheduler.set_ready(worker, True, 0)
    for _ in range(waiting + servers.WORKERS):
        scheduler.submit(Ticket(), 0)
    began = time.process_time()
    for step in range(dispatches):
        scheduler.finish(scheduler.commands.popleft().lease, Result.OK, step / 10_000)
        scheduler.submit(Ticket(), step / 10_000)
    return (time.process_time() - began) / dispatches * 1e6


def deep_queue():
    depths = (100, 10_000)
    with servers.instant_workers(LOAD_CORE) as ports:
        rounds = [
            [(*_live_dispatch(ports, depth), _scheduler_dispatch(depth)) for depth in depths]
            for _ in range(5)
        ]
    shallow, deep = (
        [statistics.median(figures) for figures in zip(*runs, strict=True)]
        for runs in zip(*rounds, strict=True)
    )
    table(
        ["Waiting", "CPU per request, µs", "Memory above idle, MB", "The scheduler alone, µs"],
        [
            [f"{n:,}", *(f"{x:.1f}" for x in row)]
            for n, row in zip(depths, (shallow, deep), strict=True)
        ],
    )
    target("MB for 10,000 waiting", deep[1], at_most=100)
    target("cost per request, deep against shallow", deep[0] / shallow[0], at_most=1.5)
    target("the same for the scheduler alone", deep[2] / shallow[2], at_most=1.5)


def idle():
    starts = []
    with servers.instant_workers() as ports, ExitStack() as stack:
        for _ in range(ROUNDS):
            stack.close()
            began = time.monotonic()
            server = stack.enter_context(servers.snakeline_before(ports))
            with socket.create_connection(("127.0.0.1", server.port)) as sock:
                sock.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\n\r\n")
                if not sock.recv(100).startswith(b"HTTP/1.1 200"):
                    raise RuntimeError("the first request failed")
            starts.append(time.monotonic() - began)
        time.sleep(1)
        before = server.cpu_seconds()
        time.sleep(10)
        share, memory = (server.cpu_seconds() - before) / 10 * 100, _megabytes(server)
    target("seconds from the command to its first answer", statistics.median(starts), at_most=1)
    target("MB when idle", memory, at_most=80)
    target("percent of a core when idle, probing 4 workers", share, at_most=1)
