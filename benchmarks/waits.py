"""Waits under calls of mixed length: one seeded open-loop schedule, replayed to each peer."""

import asyncio
import random
import statistics
import time

from benchmarks import servers
from benchmarks.calls import Client, warm_up
from benchmarks.report import table, target

SHORT, LONG, CALLS, SEED = 0.025, 1.0, 1500, 1


def schedule(load):
    generator = random.Random(SEED)
    sizes = [LONG] * (CALLS // 10) + [SHORT] * (CALLS - CALLS // 10)
    generator.shuffle(sizes)
    length = sum(sizes) / servers.WORKERS / load
    return list(zip(sorted(generator.uniform(0, length) for _ in sizes), sizes, strict=True))


async def _replay(port):
    await warm_up(port)
    client, began = Client(port), time.monotonic()

    async def send(at, seconds):
        await asyncio.sleep(began + at - time.monotonic())
        return (await client.predict(seconds))["wait"] * 1000

    waits = await asyncio.gather(*(send(*call) for call in schedule(load=0.73)))
    client.close()
    return waits


def compare(peers, replay):
    """The first of the peers is snakeline, and the second HAProxy. Each runs alone, in turn."""
    rows, p99 = [], []
    for name, peer in peers.items():
        with peer as server:
            waits = asyncio.run(replay(server.port))
        percentiles = statistics.quantiles(waits, n=100, method="inclusive")
        p99.append(percentiles[98])
        figures = statistics.fmean(waits), percentiles[49], percentiles[89], percentiles[98]
        rows.append([name, *(f"{each:,.0f}" for each in figures)])
    table(["", "Mean wait, ms", "Median wait, ms", "p90 wait, ms", "p99 wait, ms"], rows)
    target("p99 wait against HAProxy", p99[0] / p99[1], at_most=1.05)


def mixed_lengths():
    with servers.bentoml_workers() as ports:
        peers = {
            "snakeline, `--slots 1`": servers.snakeline_before(ports, "--slots", 1),
            "HAProxy": servers.haproxy_before(ports, slots=1),
            "nginx, `least_conn`": servers.nginx_before(ports),
            "Stock BentoML": servers.stock_bentoml(),
        }
        compare(peers, _replay)
