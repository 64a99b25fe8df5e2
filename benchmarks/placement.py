"""Many models on few workers, live and simulated; and the simulator itself."""

import asyncio
import statistics
import time
from collections import OrderedDict
from contextlib import ExitStack, closing, contextmanager

from benchmarks import report, servers
from benchmarks.calls import Client
from snakeline.lab.outcome import Fleet
from snakeline.lab.policies import simulate
from snakeline.lab.workload import Recipe, make_up
from tests.support.repository import RepositoryStandIn
from tests.support.standin import Gates

REPORTED = Fleet(workers=30, models_per_worker=20, load_time=1.0)
WORK = 0.05
POLICIES = {
    "snakeline": "snakeline",
    "round-robin": "Round robin",
    "least-connections": "Least connections",
    "two-choices": "Two choices",
    "spill-over": "Spill-over",
    "random": "Random",
    "modelmesh": "ModelMesh's rules",
    "modelmesh-mended": "ModelMesh's rules, mended",
}


@contextmanager
def live(fleet, names):
    with ExitStack() as stack:
        workers = [
            stack.enter_context(closing(RepositoryStandIn(Gates(), names, fleet.load_time)))
            for _ in range(fleet.workers)
        ]
        flags = ("--slots", fleet.slots, "--models-per-worker", fleet.models_per_worker)
        ports = [worker.port for worker in workers]
        yield stack.enter_context(servers.snakeline_before(ports, *flags)), workers


async def replay(port, calls):
    """Open loop. A wait is the whole time, less the work."""
    start = time.monotonic()

    async def call(at, work, name):
        await asyncio.sleep(start + at - time.monotonic())
        sent = time.monotonic()
        answer = await client.post(f"/v2/models/{name}/infer?seconds={work:f}")
        assert answer["model"] == name
        return time.monotonic() - sent - work

    with Client(port) as client:
        return await asyncio.gather(*(call(*each) for each in calls))


def _under_each_policy(workload):
    return {name: simulate(name, workload, REPORTED, 1) for name in POLICIES}


def cold_burst():
    recipe = Recipe(10_000, 50 / 30, WORK, models=3000, pattern="bursts")
    outcomes = _under_each_policy(make_up(recipe, 1))
    report.table(
        ["Simulated", "Most loads", "p99 wait, s"],
        [[POLICIES[n], each.pile, f"{each.percentile(0.99):.2f}"] for n, each in outcomes.items()],
    )
    names = [f"model-{number}" for number in range(50)]
    with live(REPORTED, set(names)) as (server, workers):
        waits = asyncio.run(replay(server.port, [(0, WORK, name) for name in names]))
    most = max(len(worker.loads) for worker in workers)
    row = ["snakeline", most, f"{max(waits):.2f}"]
    report.table(["One burst, live on stand-in servers", "Most loads", "Longest wait, s"], [row])
    report.target("most loads on a worker, simulated", outcomes["snakeline"].pile, at_most=2)
    report.target("most loads on a worker, live", most, at_most=2)


def _hit_rate_of_one_lru(workload):
    """Of one cache that is as large as the whole fleet."""
    cache, hits = OrderedDict(), 0
    for name in workload.models:
        hits += cache.pop(name, False)
        cache[name] = True
        if len(cache) > REPORTED.workers * REPORTED.models_per_worker:
            cache.popitem(last=False)
    return round(hits / len(workload), 3)


def many_models():
    """Without loading ahead, no policy's hit rate on the periodic workload passes about 0.2."""
    workloads = {
        "Periodic": make_up(Recipe(90_000, 25, WORK, models=3000, pattern="periodic"), 1),
        "Zipf": make_up(Recipe(90_000, 75, WORK, models=3000), 1),
        "Hot": make_up(Recipe(90_000, 200, WORK, models=1000), 1),
    }
    periodic, zipf, _ = results = [*map(_under_each_policy, workloads.values())]
    headings, rows = ["Simulated"], {name: [words] for name, words in POLICIES.items()}
    for kind, outcomes in zip(workloads, results, strict=True):
        headings += f"{kind}: hit rate", f"{kind}: p99 wait, s"
        for name, each in outcomes.items():
            rows[name] += f"{each.hit_rate:.3f}", f"{each.percentile(0.99):.2f}"
    report.table(headings, rows.values())
    report.target("periodic p99 wait, s", periodic["snakeline"].percentile(0.99), at_most=1.5)
    report.target("periodic hit rate", periodic["snakeline"].hit_rate, at_least=0.9)
    ours, shared = zipf["snakeline"], _hit_rate_of_one_lru(workloads["Zipf"])
    report.target("Zipf hit rate, against one shared LRU", ours.hit_rate, at_least=shared)
    ratio = ours.percentile(0.99) / zipf["random"].percentile(0.99)
    report.target("Zipf p99 wait, against random placement", ratio, at_most=0.25)


def _cpu_seconds(workload, fleet):
    began = time.process_time()
    simulate("snakeline", workload, fleet, 1)
    return time.process_time() - began


def decisions():
    """Timed once the fleet is full, as the cost of a longer run less that of its first part."""
    costs = {}
    for models, workers in [(3000, 30), (100_000, 1000)] * 3:
        rate, filling, timed = workers * 25 / 30, 30 * workers, 30_000
        first, whole = (
            _cpu_seconds(
                make_up(Recipe(count, rate, WORK, models=models, pattern="uniform"), 1),
                Fleet(workers),
            )
            for count in (filling, filling + timed)
        )
        costs.setdefault((models, workers), []).append((whole - first) / timed * 1e6)
    small, large = (statistics.median(each) for each in costs.values())
    rows = [(*size, f"{cost:.0f} µs") for size, cost in zip(costs, (small, large), strict=True)]
    report.table(("Models", "Workers", "CPU for each request"), rows)
    report.target("large against small", large / small, at_most=3)


def simulator():
    for what, recipe, fleet in (
        ("seconds for a million requests", Recipe(10**6, 6.4, 1), Fleet(8)),
        ("the same with placement", Recipe(10**6, 75, WORK, models=3000), REPORTED),
    ):
        began = time.monotonic()
        simulate("snakeline", make_up(recipe, 1), fleet, 1)
        report.target(what, time.monotonic() - began, at_most=60)
