"""Put snakeline or HAProxy before workers of which the first may be sick, and call through it."""

import asyncio
import csv
import json
import re
import sys
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

from benchmarks import ROOT, servers
from benchmarks.sick_workers import SLOTS

# No one tuning is best for every sickness, so HAProxy runs with two. The lenient one keeps a
# hung call's connection after its caller has left, so `leastconn` avoids that worker.
# Each is a timeout for a silent worker, and the options of a server.
TUNINGS = {
    "HAProxy, strict": ("1s", "inter 2s fall 2 rise 5 error-limit 3 on-error mark-down"),
    "HAProxy, lenient": ("5m", "inter 2s fall 2 rise 2 error-limit 10 on-error mark-down"),
}
PROXIES = ("snakeline", *TUNINGS)


class Fleet(NamedTuple):
    proxy: servers.Server
    first_pid: int
    """The first worker has a process to itself."""


@contextmanager
def fleet(proxy, kind, count, sickness="none"):
    ports = servers.free_ports(count)
    command = [sys.executable, "-m", "benchmarks.sick_workers", kind]
    with ExitStack() as stack:
        pids = [
            stack.enter_context(servers.process(command + words, directory=ROOT))
            for words in ([f"{ports[0]}:{sickness}"], [f"{port}:none" for port in ports[1:]])
        ]
        servers.wait_for(lambda: all(map(servers.accepts, ports)), every=0.1)
        if proxy == "snakeline":
            front = servers.snakeline_before(ports)
        else:
            timeout, checks = TUNINGS[proxy]
            lines = ["option httpchk GET /health", "timeout check 5s", f"timeout server {timeout}"]
            lines += ["option redispatch", "stats uri /stats"]
            front = servers.haproxy_before(ports, SLOTS[kind], checks=checks, lines=lines)
        yield Fleet(stack.enter_context(front), pids[0])


async def call(server, path, document, patience=60):
    """Return the pid of the worker that served it, or None if the call was lost."""
    with suppress(OSError):  # A timeout is one.
        async with asyncio.timeout(patience):
            answer = await _ask(server.port, "POST", path, json.dumps(document))
            if answer.startswith("HTTP/1.1 200") and (pid := re.search(r'"pid": ?(\d+)', answer)):
                return int(pid[1])
    return None


@asynccontextmanager
async def watching(server):
    """Gives the seconds after which each worker was first seen to be out of service, by name."""
    began, out = time.monotonic(), {}

    async def watch():
        while True:
            for name in await _out_of_service(server):
                out.setdefault(name, time.monotonic() - began)
            await asyncio.sleep(0.25)

    async with asyncio.TaskGroup() as group:
        watcher = group.create_task(watch())
        yield out
        watcher.cancel()


async def _out_of_service(server):
    if server.admin_port:
        answer = await _ask(server.admin_port, "GET", "/status", version="1.0")
        workers = json.loads(answer.partition("\r\n\r\n")[2])["pools"][0]["workers"]
        return [worker["name"] for worker in workers if worker["state"] != "ready"]
    answer = await _ask(server.port, "GET", "/stats;csv", version="1.0")
    rows = csv.DictReader(answer[answer.index("# pxname") :].splitlines())
    return [row["svname"] for row in rows if row["type"] == "2" and "DOWN" in row["status"]]


async def _ask(port, method, path, body="", version="1.1"):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(
            f"{method} {path} HTTP/{version}\r\nHost: localhost\r\nConnection: close\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        return (await reader.read()).decode()
    finally:
        writer.close()
