"""What stories and the dashboard cost, in the set-up of `cpu`."""

import os
import shutil
import statistics
from contextlib import contextmanager, suppress

import psutil

from benchmarks import servers
from benchmarks.cost import LOG_OFF, microseconds_per_request
from benchmarks.load import LOAD_CORE, PROXY_CORE
from benchmarks.report import table, target

ROUNDS = 11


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
