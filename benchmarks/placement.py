"""Many models on few workers, live and simulated; and the simulator itself."""

import asyncio
import statistics
import time
from collections import OrderedDict
from contextlib import ExitStack, closing, contextmanager

from benchmarks import report, servers
from benchmarks.calls import Client
from snakeline.lab.outcome import Fleet
from snakeline.lab.policies import policies_for, simulate
from snakeline.lab.workload import Recipe, make_up
from tests.support.repository import RepositoryStandIn
from tests.support.standin import Gates

REPORTED = Fleet(workers=30, models_per_worker=20, load_time=1.0)
WORK = 0.05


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


def _compare(recipe):
    workload = make_up(recipe, 1)
    outcomes = {name: simulate(name, workload, REPORTED, 1) for name in policies_for(workload)}
    rows = [
        (name, f"{each.percentile(0.99):.2f} s", f"{each.hit_rate:.3f}", each.pile)
        for name, each in outcomes.items()
    ]
    report.table(("Policy", "p99 wait", "Hit rate", "Pile"), rows)
    return workload, outcomes


def cold_burst():
    names = [f"model-{number}" for number in range(50)]
    with live(REPORTED, set(names)) as (server, workers):
        waits = asyncio.run(replay(server.port, [(0, WORK, name) for name in names]))
    print(f"Live, the longest wait was {max(waits):.2f} s.")
    report.target("most loads on a worker, live", max(len(w.loads) for w in workers), at_most=2)
    _, outcomes = _compare(Recipe(10_000, 50 / 30, WORK, models=3000, pattern="bursts"))
    report.target("most loads on a worker, simulated", outcomes["snakeline"].pile, at_most=2)


def periodic():
    _, outcomes = _compare(Recipe(90_000, 25, WORK, models=3000, pattern="periodic"))
    report.target("p99 wait, s", outcomes["snakeline"].percentile(0.99), at_most=1.5)
    report.target("hit rate", outcomes["snakeline"].hit_rate, at_least=0.9)


def zipf():
    workload, outcomes = _compare(Recipe(90_000, 75, WORK, models=3000))
    cache, hits = OrderedDict(), 0
    for name in workload.models:
        hits += cache.pop(name, False)
        cache[name] = True
        if len(cache) > REPORTED.workers * REPORTED.models_per_worker:
            cache.popitem(last=False)
    ours, shared_lru = outcomes["snakeline"], round(hits / len(workload), 3)
    report.target("hit rate, against one shared LRU", ours.hit_rate, at_least=shared_lru)
    ratio = ours.percentile(0.99) / outcomes["random"].percentile(0.99)
    report.target("p99 wait, against random placement", ratio, at_most=0.25)


def hot():
    """The most popular models need more than one worker each."""
    _compare(Recipe(90_000, 200, WORK, models=1000))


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
