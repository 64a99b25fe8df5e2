"""Stores that earlier formats' releases wrote open whole, even if their upgrade is killed."""

import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from snakeline.jobs.sqlite.file import open_file
from tests.support import released
from tests.support.batches import Batches, line
from tests.support.jobs import Jobs
from tests.support.running import ANY_PORTS, command, until

KEYS = ("--tenant-key", "a=ka", "--tenant-key", "b=kb", "--api-key", "root")
KEYED = {"n": 1.10, "text": "é", "list": [1e21, None]}

# Upgrades one copy after another, and kills each a statement later than the one before.
KILLER = """
import os, signal, sqlite3, sys
from contextlib import ExitStack
from pathlib import Path
from snakeline.jobs.sqlite.file import open_file

real = sqlite3.connect

def connect(*arguments, **options):
    database = real(*arguments, **options)
    database.execute("PRAGMA cache_size = 1")  # So that unfinished changes reach the disk.
    database.set_trace_callback(count_down)
    return database

def count_down(statement):
    global left
    if statement.strip() == "BEGIN;" or left < number:
        left -= 1
    if left < 0:
        os.kill(os.getpid(), signal.SIGKILL)

sqlite3.connect = connect
for number, path in enumerate(sys.argv[1:], 1):
    left = number
    if not os.fork():
        stack = ExitStack()
        open_file(Path(path), stack).commit()
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return released.unpack(tmp_path_factory.mktemp("released"))


@pytest.fixture
def old_store(snakeline, release, stand_ins):
    """Has the release leave a job in each state, and a webhook that is due, and kills it."""
    (hook,) = stand_ins()

    def write(*store):
        flags = ("proxy", "--pull", *store, *KEYS, "--webhook-host", hook.name)
        jobs = Jobs(snakeline(*flags, env=release), key="ka")
        worker = jobs.worker("w")
        done, failed, running, waiting = ids = [jobs.run(f"é{n}") for n in range(4)]
        keyed = jobs.run_once("order", KEYED)
        hooked = jobs.run(webhook=f"{hook.url}/?gate=never")
        jobs.post(f"cancel/{hooked}")
        for job, result in ((done, {"output": [1]}), (failed, {"error": "no"})):
            worker.take()
            worker.post(job, json=result)
        worker.take()
        worker.post(running, "job-stream", json={"output": "chunk"})
        until(lambda: hook.running)
        reports = {job: jobs.status(job) for job in (*ids, keyed, hooked)}
        counts = jobs.counts()
        jobs.running.process.kill()
        jobs.running.wait()

        def check_that_it_is_whole():
            new = snakeline(*flags)
            a, b, operator = (Jobs(new, key=key) for key in ("ka", "kb", "root"))
            for viewer in (a, b, operator):
                assert {job: viewer.status(job) for job in reports} == reports
            (story,) = new.admin.get(f"/requests/{failed}").json()["stories"]
            assert (story["error"], story["attempts"][0]["worker"]) == ("job_failed", "w")
            assert (operator.counts(), a.chunks(running)) == (counts, ["chunk"])
            assert a.run_once("order", KEYED) == operator.run_once("order", KEYED) == keyed
            assert operator.run_once("order", 2) == 422
            assert a.get(f"status/{b.run_once('order', 2)}").status_code == 404
            assert b.post("purge-queue").json()["removed"] == 1
            worker.jobs = operator
            until(lambda: "w" in new.workers())
            worker.done(running, "late")
            assert a.status(running)["output"] == "late"
            assert worker.take() == {"id": waiting, "input": "é3"}
            assert a.post(f"retry/{failed}").is_success
            until(lambda: len(hook.calls) == 2)
            new.process.kill()
            new.wait()

            refused = command("proxy", *ANY_PORTS, "--pull", *store, env=release)
            assert refused.returncode == 1
            assert "format 4, and this snakeline reads only up to 1" in refused.stderr

        return check_that_it_is_whole

    return write


def contents(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0], list(database.iterdump())


def layout(path):
    """Its tables, indexes and triggers, without comments and spaces."""
    with ExitStack() as stack:
        rows = open_file(path, stack).execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL")
        return {re.sub(r"--.*|\s", "", text) for (text,) in rows}


def test_a_file(old_store, tmp_path, valkey):
    path = tmp_path / "jobs.db"
    check_that_it_is_whole = old_store("--job-store", path)
    copies = [tmp_path / f"{number}.db" for number in range(60)]
    for copy in copies:
        for suffix in ("", "-wal"):
            shutil.copy(f"{path}{suffix}", f"{copy}{suffix}")
    before = contents(copies.pop())
    assert layout(tmp_path / "59.db") == layout(tmp_path / "new.db")

    killer = subprocess.run([sys.executable, "-c", KILLER, *copies], capture_output=True, text=True)
    statuses = killer.stdout.split()
    assert statuses.count("-9") >= 15 and statuses[-1] == "0", killer.stderr
    after = contents(copies[-1])
    assert (before[0], after[0]) == (1, 4)
    for copy, status in zip(copies, statuses, strict=True):
        if status == "-9" and copy is not copies[12]:
            assert contents(copy) == before

    command("move-jobs", copies[0], "--state", valkey.url).check_returncode()
    assert contents(copies[0]) == before
    for suffix in ("", "-wal"):  # It was killed in the middle, and has not been opened since.
        shutil.copy(f"{copies[12]}{suffix}", f"{path}{suffix}")
    check_that_it_is_whole()


def test_a_store_in_valkey(old_store, snakeline, valkey):
    check_that_it_is_whole = old_store("--state", valkey.url)
    (log,) = valkey.directory.glob("appendonlydir/*.incr.aof")
    start = log.stat().st_size
    with closing(snakeline("proxy", "--pull", "--state", valkey.url)):
        assert valkey.ask("GET", "snakeline:{default}:jobs:format") == "4"
        valkey.kill()
    # The log is cut as if the store had been killed while it wrote the upgrade.
    written = log.read_bytes()
    log.write_bytes(written[: written.index(b"jobs:format", start)])
    valkey.start()
    assert valkey.ask("GET", "snakeline:{default}:jobs:format") == "1"
    assert valkey.ask("KEYS", "*:notices*") == ["snakeline:{default}:jobs:notices"]
    check_that_it_is_whole()


@pytest.mark.parametrize("commit", [released.FORMAT_2, released.FORMAT_3])
def test_a_store_of_a_format_with_owners(snakeline, job_store, tmp_path, commit):
    flags = "proxy", "--pull", *job_store, *KEYS
    old = snakeline(*flags, env=released.unpack(tmp_path, commit))
    a, b = Jobs(old, key="ka"), Jobs(old, key="kb")
    running, waiting, purged = a.run("a"), a.run("b"), b.run("c")
    a.worker("w").take()
    old.process.kill()
    old.wait()

    new = snakeline(*flags)
    a, b = Jobs(new, key="ka"), Jobs(new, key="kb")
    worker = a.worker("w")
    until(lambda: "w" in new.workers())
    worker.done(running, "late")
    assert a.status(running)["output"] == "late"
    assert b.post("purge-queue").json()["removed"] == 1
    assert b.status(purged)["status"] == "CANCELLED"
    assert worker.take() == {"id": waiting, "input": "b"}
    worker.done(waiting)

    batches = Batches(new, key="ka")
    id_ = batches.start(line("first"))
    worker.done(worker.take()["id"])
    assert batches.endings(batches.until(id_)) == {"first": 200}


def test_an_old_dispatcher_that_is_still_running_says_why_it_takes_no_jobs(
    snakeline, release, valkey
):
    flags = "proxy", "--pull", "--state", valkey.url
    old, new = Jobs(snakeline(*flags, env=release)), Jobs(snakeline(*flags))
    new.run()
    for _ in range(2):  # By the second, it has read whatever the new one sent it.
        refusal = old.post("run", json={"input": 1})
        assert "format 4, and this snakeline reads only up to 1" in refusal.json()["detail"]
    assert old.running.metric("state_outages_total") == 0
