"""Batches: what a large one costs, how well one fills the workers, and what live calls feel."""

import asyncio
import json
import os
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import httpx

from benchmarks import servers
from benchmarks.calls import Client, closed_loop, open_loop
from benchmarks.heavy_input import megabytes, while_another_calls
from benchmarks.jobs import on_disk
from benchmarks.report import table, target
from tests.support.valkey import Valkey

STORES = ("SQLite", "Valkey")
WORKERS = 8
ECHO = "/echo/application/json"
LIVE_LOAD, LIVE_SECONDS, LIVE_CALLS = 0.3, 0.05, 1500


class Call(NamedTuple):
    arrival: float


@contextmanager
def _dispatcher(store, ports, *flags):
    with ExitStack() as stack:
        directory = stack.enter_context(on_disk())
        where = "--job-store", directory / "jobs.db"
        if store == "Valkey":
            valkey = Valkey(directory)
            stack.callback(valkey.kill)
            where = "--state", valkey.url
        flags = "--jobs", *where, "--access-log", "off", *flags
        server = stack.enter_context(servers.snakeline_before(ports, *flags))
        url = f"http://127.0.0.1:{server.port}/v1"
        yield server, stack.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False))


@contextmanager
def _file_of(endpoint, bodies):
    with tempfile.TemporaryFile() as file:
        for number, body in enumerate(bodies):
            line = {"custom_id": f"line-{number}", "method": "POST", "url": endpoint, "body": body}
            file.write(json.dumps(line).encode() + b"\n")
        file.seek(0)
        yield file


def _start(http, endpoint, file):
    uploaded = http.post("files", data={"purpose": "batch"}, files={"file": ("in.jsonl", file)})
    asked = {"endpoint": endpoint, "completion_window": "24h"}
    created = http.post("batches", json=asked | {"input_file_id": uploaded.json()["id"]})
    return created.json()["id"]


def _results(http, id_):
    while not (batch := http.get(f"batches/{id_}").json())["completed_at"]:
        assert batch["status"] in ("validating", "in_progress", "finalizing"), batch
        time.sleep(0.2)
    assert not batch["request_counts"]["failed"], batch
    with http.stream("GET", f"files/{batch['output_file_id']}/content") as answer:
        yield from answer.iter_lines()


def _chats(count):
    """With their lines' other fields, they are 4,000 bytes each. A hundred share each prefix."""
    rng = random.Random(1)
    prefixes = [rng.randbytes(1000).hex() for _ in range(count // 100)]
    for _ in range(count):
        texts = {"system": rng.choice(prefixes), "user": rng.randbytes(912).hex()}
        yield {"model": "m", "messages": [{"role": r, "content": t} for r, t in texts.items()]}


def _run_whole(http, file, count):
    assert sum(1 for _ in _results(http, _start(http, ECHO, file))) == count


def _large_one(store, ports, count, flags):
    flags = "--slots", 16, "--bypass", "/small", *flags
    with _file_of(ECHO, _chats(count)) as file, _dispatcher(store, ports, *flags) as (server, http):
        size = os.fstat(file.fileno()).st_size / 1e6
        run = partial(_run_whole, http, file, count)
        wait, cpu, took = while_another_calls(server, "/small", run)
        return size, took, megabytes(server, "VmHWM"), wait, cpu


def large():
    """The worker echoes, so the results are as large as the input.

    Prompts are followed as for an LLM server. The record of them and the stories have fixed sizes,
    which 5,000 lines do not fill, so the last case shows the batch's own memory.
    """
    cases = {store: (store, ("--affinity", "prefix")) for store in STORES}
    cases["SQLite, without prompts or stories"] = "SQLite", ("--stories", 0)
    with servers.echo_worker() as ports:
        found = {
            (name, count): _large_one(store, ports, count, flags)
            for name, (store, flags) in cases.items()
            for count in (5_000, 50_000)
        }
    headings = ["", "Lines", "File, MB", "Upload to download, s", "Peak memory, MB"]
    table(
        [*headings, "Others wait, ms", "The loop's CPU in one wait, ms"],
        [[name, f"{n:,}", *(f"{each:.0f}" for each in row)] for (name, n), row in found.items()],
    )
    for name in cases:
        growth = found[name, 50_000][2] / found[name, 5_000][2]
        target(f"{name}: memory for 50,000 lines against 5,000", growth, at_most=1.2)
    target("the longest wait, ms", max(row[3] for row in found.values()), at_most=50)


def _as_a_batch(_, http, bodies):
    with _file_of("/predict", bodies) as file:
        lines = _results(http, _start(http, "/predict", file))
        return [json.loads(line)["response"]["body"] for line in lines]


def _as_requests(server, _, bodies):
    async def send_all():
        with Client(server.port) as client:
            return await closed_loop(lambda body: client.post("/predict", **body), bodies, 32)

    return asyncio.run(send_all())


def _share_of_capacity(store, seconds, send=_as_a_batch):
    """The time that the workers say they worked, over all from the first start to the last end."""
    with (
        servers.serial_workers(WORKERS) as ports,
        _dispatcher(store, ports, "--slots", 1) as (server, http),
    ):
        answers = send(server, http, [{"seconds": seconds}] * round(10 * WORKERS / seconds))
    span = max(each["ended"] for each in answers) - min(each["started"] for each in answers)
    return sum(each["ended"] - each["started"] for each in answers) / (span * WORKERS)


def alone():
    """Requests that always wait in the queue show what any work loses between two calls.

    With Valkey, each slot also costs a trip to the store.
    """
    lengths = (0.05, 0.01)
    shares = {
        (name, store): [_share_of_capacity(store, seconds, send) for seconds in lengths]
        for store in STORES
        for name, send in (("A batch", _as_a_batch), ("Requests", _as_requests))
    }
    table(
        ["Share of capacity", "Store", *(f"Work of {each * 1000:.0f} ms" for each in lengths)],
        [[*names, *(f"{each:.3f}" for each in row)] for names, row in shares.items()],
    )
    for at, seconds in enumerate(lengths):
        least = min(shares["A batch", store][at] for store in STORES)
        target(f"share with lines of {seconds * 1000:.0f} ms", least, at_least=0.95)


async def _live_latencies(port):
    rng, now, calls = random.Random(1), 0.0, []
    for _ in range(LIVE_CALLS):
        now += rng.expovariate(LIVE_LOAD * WORKERS / LIVE_SECONDS)
        calls.append(Call(now))

    async def send(_):
        sent = time.monotonic()
        await client.post("/predict", {"Snakeline-Priority": "high"}, seconds=LIVE_SECONDS)
        return (time.monotonic() - sent) * 1000

    with Client(port) as client:
        return await open_loop(send, calls)


def _beside(has_a_batch, reserve):
    """The live calls' median and p99, and the lines that ran in a second."""
    flags = "--slots", 1, *(("--reserve", reserve) if reserve else ())
    bodies = [{"seconds": LIVE_SECONDS}] * round(2 * LIVE_CALLS / LIVE_LOAD)  # It outlasts them.
    with (
        servers.serial_workers(WORKERS) as ports,
        _dispatcher("SQLite", ports, *flags) as (server, http),
        _file_of("/predict", bodies) as file,
    ):

        def completed():
            return server.status()["pools"][0]["jobs"]["completed"]

        if has_a_batch:
            _start(http, "/predict", file)
            servers.wait_for(completed)
        before, began = completed(), time.monotonic()
        latencies = asyncio.run(_live_latencies(server.port))
        rate = (completed() - before) / (time.monotonic() - began)
    return statistics.median(latencies), statistics.quantiles(latencies, n=100)[98], rate


def beside_live():
    """Live calls use 2.4 of the eight slots on average.

    A call that finds the reserve taken waits for a line to end, so the smaller reserves miss.
    """
    reserves = (1, 2, 3, 4)
    found = {"No batch": _beside(False, 0), "A batch": _beside(True, 0)}
    found |= {f"A batch, --reserve {each}": _beside(True, each) for each in reserves}
    table(
        ["Live calls of 50 ms at 30% load", "Median, ms", "p99, ms", "Lines a second"],
        [[name, *(f"{each:.1f}" for each in figures)] for name, figures in found.items()],
    )
    for name in list(found)[2:]:
        growth = found[name][1] / found["No batch"][1]
        target(f"{name}: p99 against that with no batch", growth, at_most=1.2)
