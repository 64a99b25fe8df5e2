"""What stories and the dashboard cost, and how true a story's wait is."""

import asyncio
import json
import os
import random
import shutil
import statistics
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks import servers
from benchmarks.cost import LOAD_CORE, LOG_OFF, PROXY_CORE, microseconds_per_request
from benchmarks.report import table, target

ROUNDS = 11
CALLS, WORK, LOAD, SEED = 600, 0.05, 0.85, 1


@contextmanager
def _dashboard_of(server):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.admin_port}")
        page.locator("#summary").wait_for()
        for each in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                for thread in each.threads() if "chrom" in each.name() else ():
                    os.sched_setaffinity(thread.id, {LOAD_CORE})
        yield
        if page.evaluate("store.count") < 1000:
            raise RuntimeError("the dashboard did not follow the load")


def cost():
    rows, ratios = [], []
    for name, flags in {"None waits": LOG_OFF, "All wait": (*LOG_OFF, "--slots", 1)}.items():
        with (
            servers.instant_workers(LOAD_CORE) as ports,
            servers.snakeline_before(ports, *flags, "--stories", 0, core=PROXY_CORE) as off,
            servers.snakeline_before(ports, *flags, core=PROXY_CORE) as on,
            _dashboard_of(on),
        ):
            rounds = [[*map(microseconds_per_request, (off, on))] for _ in range(ROUNDS)]
        each = sorted(100 * (with_ / without - 1) for without, with_ in rounds)
        ratios.append(statistics.median(each))
        costs = [*zip(*rounds, strict=True), [with_ - without for without, with_ in rounds]]
        spread = f"{ratios[-1]:.0f}% ({each[0]:.0f} to {each[-1]:.0f})"
        rows.append([name, *(f"{statistics.median(column):.1f}" for column in costs), spread])
    table(["CPU per request, µs", "`--stories 0`", "Stories and dashboard", "More", "Share"], rows)
    target("percent more CPU, in the worse case", max(ratios), at_most=15)


async def _replay(port):
    """By id: from each request's first byte to its start, as its worker saw that."""
    chance, began = random.Random(SEED), time.monotonic()

    async def send(id_, at):
        await asyncio.sleep(began + at - time.monotonic())
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        body = b'{"seconds": %f}' % WORK
        head = (
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
            b"X-Request-Id: %d\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        ) % (id_, len(body))
        sent = time.time()
        writer.write(head + body)
        answer = await reader.read()
        writer.close()
        return (json.loads(answer.partition(b"\r\n\r\n")[2])["started"] - sent) * 1000

    length = CALLS * WORK / servers.WORKERS / LOAD
    times = sorted(chance.uniform(0, length) for _ in range(CALLS))
    return await asyncio.gather(*(send(*call) for call in enumerate(times)))


def accuracy():
    rows = []
    stamping = Path(__file__).parent / "models" / "stamping.py"
    for name, source in {
        "A Python model": f"{stamping}:predict",
        "BentoML": servers.SERVICE,
    }.items():
        with servers.snakeline("serve", source, "-n", servers.WORKERS) as server:
            server.wait_for_quiet()
            waits = asyncio.run(_replay(server.port))
            url = f"http://127.0.0.1:{server.admin_port}/requests"
            told = [servers.HTTP.get(f"{url}/{n}").json()["stories"][0] for n in range(CALLS)]
        errors = [abs(wait - story["queue_ms"]) for wait, story in zip(waits, told, strict=True)]
        figures = (statistics.fmean(waits), *statistics.quantiles(errors, n=100)[49::49])
        rows.append([name, *(f"{each:.2f}" for each in figures)])
    table(["Worker", "Mean wait, ms", "The story's error, p50", "p99"], rows)
    for name, _, median, _ in rows:
        target(f"ms of error at the median, for {name}", float(median), at_most=2)
