"""Whether `snakeline probe` tells set-ups apart by timing, and the parallelism that it finds."""

import json
import statistics
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

from benchmarks import servers
from benchmarks.report import table, target
from snakeline.workers.launch import free_port
from tests.support.haproxy import haproxy_config

RUNS = 5


@contextmanager
def _haproxy(ports, *lines):
    port = free_port()
    lines = [*lines, *(f"server w{each} 127.0.0.1:{each}" for each in ports)]
    config = haproxy_config(port, *lines)
    with servers.process(["haproxy", "-db", "-f", "{dir}/config"], config) as pid:
        servers.wait_for(lambda: servers.HTTP.get(f"http://127.0.0.1:{port}/readyz").is_success)
        yield servers.Server(pid, port)


@contextmanager
def _balanced_by_connection():
    with servers.bentoml_workers() as ports, _haproxy(ports, "mode tcp") as server:
        yield server


@contextmanager
def _snakeline_unnamed():
    hide = ("mode http", "http-response del-header Snakeline-Worker")
    with servers.snakeline("serve", servers.SERVICE) as ours, _haproxy([ours.port], *hide) as front:
        yield front


def _probe(port):
    arguments = ["probe", f"127.0.0.1:{port}/predict", "--json", "--data", '{"seconds": 0.2}']
    command = [sys.executable, "-m", "snakeline", *arguments]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def _range(figures, digits=1):
    figures = [each for each in figures if each is not None] or [float("nan")]
    low, middle, high = min(figures), statistics.median(figures), max(figures)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def verdicts():
    setups = {
        "stock BentoML": (servers.stock_bentoml, "sticky_uneven"),
        "HAProxy, mode tcp": (_balanced_by_connection, "sticky_even"),
        "snakeline, its header hidden": (_snakeline_unnamed, "per_request"),
    }
    rows, right, wrong = [], 0, 0
    for name, (setup, expected) in setups.items():
        with setup() as server:
            runs = [_probe(server.port) for _ in range(RUNS)]
        counts = Counter(run["verdict"] for run in runs)
        right += counts[expected]
        undecided = {"cannot_tell", expected.removesuffix("_uneven").removesuffix("_even")}
        wrong += sum(run["verdict"] not in {expected, *undecided} for run in runs)
        levels = [level for run in runs for level in run["levels"] if level["keep_alive"]]
        rows.append(
            [
                name,
                ", ".join(f"{verdict}: {count}" for verdict, count in counts.most_common()),
                *(_range(x["parallelism"] for x in levels if x["clients"] == n) for n in (4, 8)),
                _range((run["elapsed_ms"] / 1000 for run in runs), 0),
            ]
        )
    headings = ["Verdicts", "Parallelism, 4 clients", "8 clients", "Seconds"]
    table(["4 workers, 0.2 s a call", *headings], rows)
    target("share of verdicts that are right", right / RUNS / len(setups), at_least=0.9)
    target("verdicts that are wrong", wrong, at_most=0)
