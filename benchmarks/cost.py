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
from snakeline.core.blocks import DOWN
from snakeline.core.build import FullScheduler
from snakeline.core.control import Policy
from snakeline.core.need import CALLS
from snakeline.core.reasons import Result
from snakeline.core.state import Ticket, Worker

# The proxy has one core to itself; the load and the workers share another.
PROXY_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
ROUNDS = 7
LOG_OFF = ("--access-log", "off")
POST = """
wrk.method = "POST"
wrk.body = '%s'
wrk.headers["Content-Type"] = "application/json"
"""
# With Host, Content-Type and Content-Length, these are the twelve of a page's fetch().
BROWSER = """
wrk.headers["Connection"] = "keep-alive"
wrk.headers["User-Agent"] = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 " ..
    "(KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
wrk.headers["Accept"] = "*/*"
wrk.headers["Origin"] = "https://app.example.com"
wrk.headers["Sec-Fetch-Site"] = "same-origin"
wrk.headers["Sec-Fetch-Mode"] = "cors"
wrk.headers["Referer"] = "https://app.example.com/chat"
wrk.headers["Accept-Encoding"] = "gzip, deflate, br, zstd"
wrk.headers["Accept-Language"] = "en-GB,en;q=0.9"
"""
# 64 conversations of 100 kB take turns. Each has the same system prompt and then 19 messages.
CHATS = """
local chats, turn = {}, 0
local function message(role, seed)
    math.randomseed(seed)
    local words = {}
    for n = 1, 700 do
        words[n] = string.format("w%05d", math.random(99999)) .. (n % 14 == 0 and "\\\\n" or "")
    end
    return string.format('{"role":"%s","content":"%s"}', role, table.concat(words, " "))
end
init = function()
    for chat = 1, 64 do
        local messages = {message("system", 0)}
        for n = 1, 19 do
            messages[n + 1] = message(n % 2 == 1 and "user" or "assistant", 100 * chat + n)
        end
        local body = '{"model":"m","messages":[' .. table.concat(messages, ",") .. ']}'
        chats[chat] = wrk.format(nil, nil, nil, body)
    end
end
request = function()
    turn = turn % #chats + 1
    return chats[turn]
end
"""
BYTES = "done = function(summary) print(summary.bytes) end"
MEDIAN = "done = function(_, latency) print(latency:percentile(50)) end"


@contextmanager
def wrk(server, connections, seconds, path="/predict", body='{"text":"hello"}', lua=""):
    """Yields a list, which holds the numbers of requests and bytes read once the load has ended."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(POST % body + lua + BYTES)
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
    count += int(re.search(r"(\d+) requests in", output)[1]), int(output.split()[-1])


def microseconds_per_request(server):
    before = server.cpu_seconds()
    with wrk(server, connections=16, seconds=3) as count:
        pass
    return (server.cpu_seconds() - before) / count[0] * 1e6


def microseconds_per_call(server):
    """Eight gRPC calls in flight on one connection."""
    with tempfile.NamedTemporaryFile() as message:
        message.write(b"\0\0\0\0\x10" + b"sixteen bytes...")
        message.flush()
        command = (
            f"taskset -c {LOAD_CORE} h2load -c1 -m8 -D3 -d {message.name} -Hte:trailers "
            f"-Hcontent-type:application/grpc http://127.0.0.1:{server.port}/test.Model/Predict"
        )
        before = server.cpu_seconds()
        output = subprocess.check_output(command.split(), text=True)
    served, failed = map(int, re.search(r"(\d+) succeeded, (\d+) failed", output).groups())
    if failed or not served:
        raise RuntimeError(f"calls failed:\n{output}")
    return (server.cpu_seconds() - before) / served * 1e6


def _against_haproxy(heading, peers, measure):
    """The first of the peers is HAProxy, and the target is for the second."""
    rounds = [[*map(measure, peers.values())] for _ in range(ROUNDS)]
    rows, ratios = [], []
    for column, name in enumerate(peers):
        each = [costs[column] / costs[0] for costs in rounds]
        ratios.append(statistics.median(each))
        cost = statistics.median(costs[column] for costs in rounds)
        rows.append(
            [name, f"{cost:.1f}", f"{ratios[-1]:.2f}", f"{min(each):.2f} to {max(each):.2f}"]
        )
    table([heading, "µs", "Against HAProxy", "Range over the rounds"], rows)
    target("CPU against HAProxy", ratios[1], at_most=1.5)


def cpu_per_request():
    with (
        servers.instant_workers(LOAD_CORE) as ports,
        servers.haproxy_before(ports, slots=256, core=PROXY_CORE) as haproxy,
        servers.snakeline_before(ports, *LOG_OFF, core=PROXY_CORE) as quiet,
        servers.snakeline_before(ports, core=PROXY_CORE) as logging,
    ):
        peers = {"HAProxy": haproxy, "snakeline": quiet, "snakeline, access log on": logging}
        _against_haproxy("CPU per small request", peers, microseconds_per_request)


def cpu_per_call():
    def ours(engine):
        flags = (*LOG_OFF, "--health", "tcp", "--http2-engine", engine)
        return servers.snakeline_before(ports, *flags, core=PROXY_CORE, scheme="grpc")

    with (
        servers.instant_workers(LOAD_CORE, grpc=True) as ports,
        servers.haproxy_before(ports, slots=256, core=PROXY_CORE, grpc=True) as haproxy,
        ours("nghttp2") as tuned,
        ours("h2") as portable,
    ):
        peers = {"HAProxy": haproxy, "snakeline": tuned, "snakeline, on h2": portable}
        _against_haproxy("CPU per small gRPC call", peers, microseconds_per_call)


def _median_round_trip(server):
    """In µs, with one request in flight."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(POST % '{"text":"hello"}' + MEDIAN)
        script.flush()
        command = f"taskset -c {LOAD_CORE} wrk -t1 -c1 -d2s -s {script.name}"
        output = subprocess.check_output([*command.split(), f"http://127.0.0.1:{server.port}/p"])
    return float(output.split()[-1])


def latency():
    with (
        servers.instant_workers(LOAD_CORE) as ports,
        servers.haproxy_before(ports, slots=256, core=PROXY_CORE) as haproxy,
        servers.snakeline_before(ports, *LOG_OFF, core=PROXY_CORE) as ours,
    ):
        peers = {"No proxy": servers.Server(0, ports[0]), "HAProxy": haproxy, "snakeline": ours}
        rounds = [[*map(_median_round_trip, peers.values())] for _ in range(ROUNDS)]
    medians = (statistics.median(column) for column in zip(*rounds, strict=True))
    table(["One request in flight", "Median, µs"], zip(peers, map(round, medians), strict=True))
    above = statistics.median(own - peer for _, peer, own in rounds)
    target("µs above HAProxy", above, at_most=50)


def megabytes(server):
    return psutil.Process(server.pid).memory_info().rss / 1e6


def _live_dispatch(ports, waiting):
    """CPU per request and added memory, while closed-loop callers keep that many waiting."""
    flags = (*LOG_OFF, "--slots", 1)
    with servers.snakeline_before(ports, *flags, core=PROXY_CORE) as server:

        def served():
            return sum(worker["requests"] for worker in server.status()["pools"][0]["workers"])

        idle_memory = megabytes(server)
        with wrk(server, connections=waiting + len(ports), seconds=9):
            servers.wait_for(lambda: server.status()["pools"][0]["waiting"] >= 0.9 * waiting, 4)
            count, cpu = served(), server.cpu_seconds()
            time.sleep(4)
            cost = (server.cpu_seconds() - cpu) / (served() - count) * 1e6
            return cost, megabytes(server) - idle_memory


def scheduler_dispatch(waiting, workers=servers.WORKERS, dispatches=200_000):
    """With none waiting, half of the workers are busy, so that each dispatch chooses one."""
    scheduler = FullScheduler(Policy(waiting + 1, queue_timeout=300, stuck_timeout=600, retries=1))
    for number in range(workers):
        worker = Worker(str(number), {CALLS: 1})
        scheduler.add_worker(worker, 0)
        scheduler.set_block(worker, DOWN, False, 0)
        scheduler.settle(0)
    for _ in range(waiting + workers if waiting else workers // 2):
        scheduler.submit(Ticket(), 0)
    began = time.process_time()
    for step in range(dispatches):
        scheduler.finish(scheduler.commands.popleft().lease, Result.OK, step / 10_000)
        scheduler.settle(step / 10_000)
        scheduler.submit(Ticket(), step / 10_000)
        scheduler.settle(step / 10_000)
    return (time.process_time() - began) / dispatches * 1e6


def deep_queue():
    depths = (100, 10_000)
    with servers.instant_workers(LOAD_CORE) as ports:
        rounds = [
            [(*_live_dispatch(ports, depth), scheduler_dispatch(depth)) for depth in depths]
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
        share, memory = (server.cpu_seconds() - before) / 10 * 100, megabytes(server)
    target("seconds from the command to its first answer", statistics.median(starts), at_most=1)
    target("MB when idle", memory, at_most=80)
    target("percent of a core when idle, probing 4 workers", share, at_most=1)
