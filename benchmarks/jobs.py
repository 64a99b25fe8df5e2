"""Durable jobs: how fast they are taken, how soon they start, and what a long queue costs."""

import asyncio
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks import ROOT, servers
from benchmarks.calls import Client
from benchmarks.load import wrk
from benchmarks.model_servers import MODELS
from benchmarks.report import table, target

RUN = "/jobs/default/run"
JOB = '{"input":{"seconds":0}}'
ROUNDS = 5


@contextmanager
def on_disk():
    """The temporary directory may be in memory."""
    with tempfile.TemporaryDirectory(dir=ROOT, prefix=".venv-bench-") as directory:
        yield Path(directory)


def _flags(directory):
    return "--jobs", "--job-store", directory / "jobs.db", "--access-log", "off"


def _without_workers(directory, *flags):
    return servers.snakeline("proxy", "--pull", *_flags(directory), *flags)


def _commit_times(directory, count, pause=0.0):
    """Of a plain loop that commits each job, with the same durability."""
    with closing(sqlite3.connect(directory / "plain.db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE IF NOT EXISTS jobs (id INTEGER PRIMARY KEY, input)"
        )
        times = []
        for _ in range(count):
            if pause:
                time.sleep(pause)
            began = time.perf_counter()
            database.execute("INSERT INTO jobs (input) VALUES (?)", [JOB])
            times.append(time.perf_counter() - began)
    return times


def _submit(server, connections, seconds):
    with wrk(server, connections, seconds, RUN, JOB) as count:
        pass
    return count[0]


def submission():
    """Where a sync is quick, the limit is the GIL, which the loop and the store's thread share.

    On a slower disk, sharing a sync between jobs gains more.
    """
    with on_disk() as directory, _without_workers(directory) as server:
        rounds = [
            (_submit(server, 32, 3) / 3, 1 / statistics.fmean(_commit_times(directory, 3000)))
            for _ in range(ROUNDS)
        ]
    ours, plain = map(statistics.median, zip(*rounds, strict=True))
    rows = [["snakeline, 32 clients", f"{ours:,.0f}"], ["A commit for each", f"{plain:,.0f}"]]
    table(["Synced to disk", "Jobs/s"], rows)
    target("jobs a second", ours, at_least=min(5000, round(5 * plain)))


async def _times_to_start(port, count):
    times = []
    with Client(port) as client:
        for _ in range(count):
            await asyncio.sleep(0.02)
            sent = time.time()
            report = await client.post(f"{RUN}sync", input={"seconds": 0})
            times.append(report["output"]["started"] - sent)
    return times


def start_of_a_job():
    """The time beyond the sync includes what any request takes to reach a worker."""
    starts, syncs = [], []
    model = f"{MODELS}/work.py:sleep"
    with on_disk() as directory, servers.snakeline("serve", model, *_flags(directory)) as server:
        for _ in range(ROUNDS):
            starts += asyncio.run(_times_to_start(server.port, 100))
            syncs += _commit_times(directory, 100, pause=0.02)
    start, sync = (statistics.median(each) * 1000 for each in (starts, syncs))
    rows = [["From submission to start", f"{start:.2f}"], ["One synced commit", f"{sync:.2f}"]]
    table(["An idle worker", "Median, ms"], rows)
    target("ms beyond the sync", start - sync, at_most=2)


def million():
    with on_disk() as directory, servers.instant_workers() as ports:
        limit = ("--job-limit", 2_000_000)
        with _without_workers(directory, *limit) as server:
            while server.status()["pools"][0]["jobs"]["queued"] < 1_000_000:
                _submit(server, 256, 5)
            queued, process = (
                server.status()["pools"][0]["jobs"]["queued"],
                psutil.Process(server.pid),
            )
            filled = process.memory_info().rss / 1e6
            process.kill()
        began = time.monotonic()
        with servers.snakeline_before(ports, *_flags(directory), *limit) as server:
            servers.wait_for(lambda: server.status()["pools"][0]["jobs"]["completed"])
            restart = time.monotonic() - began
            time.sleep(5)
            rate = server.status()["pools"][0]["jobs"]["completed"] / 5
            serving = psutil.Process(server.pid).memory_info().rss / 1e6
        size = (directory / "jobs.db").stat().st_size / 1e6
    rows = [
        ["Memory when filled, MB", f"{filled:.0f}"],
        ["From a restart after kill -9 to the first finished job, s", f"{restart:.1f}"],
        ["Memory while serving, MB", f"{serving:.0f}"],
        ["Jobs finished a second", f"{rate:,.0f}"],
        ["The file, MB", f"{size:.0f}"],
    ]
    table([f"{queued:,} queued jobs", ""], rows)
    target("MB", max(filled, serving), at_most=300)
    target("seconds to serve again", restart, at_most=5)
