"""Waits under calls of mixed length: one seeded open-loop schedule, replayed to each peer."""

import asyncio
import random
import statistics
import time

from benchmarks import servers
from benchmarks.calls import Client, warm_up
from benchmarks.report import table, target

SHORT, LONG, CALLS, LOAD, SEED = 0.025, 1.0, 1500, 0.73, 1


def schedule():
    generator = random.Random(SEED)
    sizes = [LONG] * (CALLS // 10) + [SHORT] * (CALLS - CALLS // 10)
    generator.shuffle(sizes)
    length = sum(sizes) / servers.WORKERS / LOAD
    return list(zip(sorted(generator.uniform(0, length) for _ in sizes), sizes, strict=True))


async def _replay(port):
    await warm_up(port)
    client, began = Client(port), time.monotonic()

    async def send(at, seconds):
        await asyncio.sleep(began + at - time.monotonic())
        return (await client.predict(seconds))["wait"] * 1000

    waits = await asyncio.gather(*(send(*call) for call in schedule()))
    client.close()
    return waits


def mixed_lengths():
    rows, p99 = [], {}
    with servers.bentoml_workers() as ports:
        peers = {
            "snakeline, `--slots 1`": servers.snakeline_before(ports, "--slots", 1),
            "HAProxy, `leastconn`, `maxconn 1`": servers.haproxy_before(ports, slots=1),
            "nginx, `least_conn`": servers.nginx_before(ports),
            "stock BentoML": servers.stock_bentoml(),
        }
        for name, peer in peers.items():
            with peer as server:
                waits = asyncio.run(_replay(server.port))
            percentiles = statistics.quantiles(waits, n=100, method="inclusive")
            p99[name] = percentiles[98]
            figures = statistics.fmean(waits), percentiles[49], percentiles[89], percentiles[98]
            rows.append([name, *(f"{each:.0f}" for each in figures)])
    table(["Wait, ms", "Mean", "p50", "p90", "p99"], rows)
    ours, haproxy, *_ = p99.values()
    target("p99 wait against HAProxy", ours / haproxy, at_most=1.05)
