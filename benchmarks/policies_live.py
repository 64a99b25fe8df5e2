"""The learning policies on real sockets: one seeded open-loop schedule, replayed to each peer."""

import asyncio
import time
from statistics import fmean

from benchmarks import servers
from benchmarks.calls import Client, open_loop
from benchmarks.report import table, target
from snakeline.lab.workload import lengths
from tests.support.rig import percentile, poisson


def _latencies(peer, calls):
    """In ms, with inf for a call that was refused."""

    async def replay(port):
        client, began = Client(port), time.monotonic()

        async def send(call):
            headers = {"Snakeline-Tenant": call.hints.tenant} if call.hints.tenant else {}
            if call.timeout < 1e9:
                headers["Snakeline-Timeout"] = f"{call.timeout}s"
            try:
                await client.post(f"/route-{call.kind}", headers, seconds=call.work)
            except RuntimeError:
                return float("inf")
            return (time.monotonic() - began - call.arrival) * 1000

        with client:
            return await open_loop(send, calls)

    with peer as server:
        return asyncio.run(replay(server.port))


def _snakeline(ports, *flags):
    return servers.snakeline_before(ports, "--access-log", "off", *flags)


def unequal():
    calls = poisson(lengths("lognormal", 0.03, 2500, 1), 0.3 * 5 / 0.03, 1)
    with servers.timed_machines([("serial", 1)] * 4 + [("serial", 0.25)] * 4) as ports:
        peer = _latencies(servers.haproxy_before(ports, 1), calls)
        ours = _latencies(_snakeline(ports), calls)
    rows = [
        [name, f"{fmean(times):.0f}", f"{percentile(times, 0.99):.0f}"]
        for name, times in (("snakeline, no flags", ours), ("HAProxy", peer))
    ]
    table(["Latency", "Mean, ms", "p99, ms"], rows)
    target(
        "Mean latency against HAProxy, learning included", fmean(ours) / fmean(peer), at_most=0.65
    )


def overload():
    """Serial workers are offered twice their capacity: with deadlines, then beside a tenant."""
    work, deadline = 0.05, 0.5
    calls = poisson(lengths("lognormal", work, 4000, 1), 2 * 4 / work, 1, timeout=deadline)
    with servers.timed_machines([("serial", 1)] * 4) as ports:
        times = _latencies(_snakeline(ports, "--slots", 1), calls)
        capacity = 4 * calls[-1].arrival / fmean(call.work for call in calls)
        in_time = sum(each <= deadline * 1000 for each in times)
        target("Answered in time, of capacity", in_time / capacity, at_least=0.95)

        flood = poisson([work] * 1600, 2 * 4 / work, 1)
        light = poisson([work] * 100, 10, 2)
        calls = sorted(flood + [c._replace(hints=c.hints._replace(tenant="light")) for c in light])
        times = _latencies(_snakeline(ports, "--slots", 1), calls)
    waits = [t / 1000 - work for t, call in zip(times, calls, strict=True) if call.hints.tenant]
    target("The light tenant's p99 wait, in calls", percentile(waits, 0.99) / work, at_most=2)
