"""Whenever a dispatcher is killed, each line ends with one result."""

import json
import sys
from collections import Counter
from contextlib import suppress

import httpx
import pytest

from tests.support.batches import Batches, ids_seen_by, line, lines, only_sqlite
from tests.support.running import command, until

# The real command, which is killed as soon as the store has done one of its steps so many times.
DOOMED = """
import asyncio, itertools, os, signal, sys
from snakeline.cli import main
from snakeline.jobs import early_claims
from snakeline.jobs.sqlite.store import SqliteStore
from snakeline.jobs.valkey.store import ValkeyStore

name, last = os.environ["KILLED_AFTER"].split()
numbers = itertools.count(1)
early_claims.QUICK = 60  # However slow the machine is.

def doomed(step):
    def run(*arguments):
        future = step(*arguments)
        if next(numbers) == int(last):
            future.add_done_callback(lambda _: os.kill(os.getpid(), signal.SIGKILL))
        return future
    return run

for store in (SqliteStore, ValkeyStore):
    setattr(store, name, doomed(getattr(store, name)))
main()
"""


def kill(batches):
    batches.running.process.kill()
    batches.running.wait()


@pytest.fixture
def doomed(snakeline, job_store, worker):
    def start(step, ready=False, slots=2):
        flags = "proxy", "--jobs", *job_store, "--slots", slots, "--job-attempts", 9, worker.url
        options = {"program": (sys.executable, "-c", DOOMED), "env": {"KILLED_AFTER": step}}
        return Batches(snakeline(*flags, **options, ready=ready))

    return start


@only_sqlite
def test_a_kill_in_each_state(serving, doomed, worker):
    content = lines(400, text="x" * 2000)
    batches = doomed("add_pieces 2", ready=True)
    with pytest.raises(httpx.TransportError):
        batches.upload(content)
    batches.running.wait()

    batches = doomed("pieces 2", ready=True)
    assert batches.get("files")["data"] == []
    id_ = batches.start(content)
    batches.running.wait()
    for step in ("change_batch 1", "add_lines 2", "finish_line 100", "end_batch 1"):
        assert doomed(step).running.wait() == -9

    batches = serving()
    batch = batches.get(f"batches/{id_}")
    assert batches.endings(batch) == {f"n{n}": 200 for n in range(400)}
    assert len(worker.calls) <= 400 + 2 * 2 * 2


@only_sqlite
def test_only_the_lines_in_flight_run_again_even_if_the_input_is_deleted(serving, worker, gates):
    batches = serving()
    id_ = batches.start(lines(5) + "".join(line(n, {"id": n, "gate": "go"}) for n in "abcd"))
    batches.call("DELETE", f"files/{batches.get(f'batches/{id_}')['input_file_id']}")
    batches.until(id_, "in_progress", completed=5)
    until(lambda: len(worker.calls) == 7)
    kill(batches)
    gates.open("go")
    batches = serving()
    assert set(batches.endings(batches.until(id_)).values()) == {200}
    assert {each for each, n in Counter(ids_seen_by(worker)).items() if n > 1} == {"a", "b"}


@only_sqlite
def test_a_line_that_was_only_claimed_early_loses_no_attempt(serving, doomed, gates):
    batches = doomed("begin 3", ready=True, slots=1)  # The third is claimed as the first ends.
    id_ = batches.start(line("quick") + line("slow", {"gate": "go"}) + line("claimed"))
    batches.running.wait()
    gates.open("go")
    batches = serving("--job-attempts", 1)
    endings = batches.endings(batches.until(id_))
    assert (endings["slow"], endings["claimed"]) == ("job_failed", 200)


@only_sqlite
def test_a_cancellation_outlives_a_kill_while_lines_are_being_added(serving, doomed, worker):
    batches = doomed("add_lines 1", ready=True)
    id_ = batches.start(lines(1000, gate="never"))
    batches.running.wait()
    batches = doomed("cancel_lines 1")
    with suppress(httpx.TransportError):
        batches.cancel(id_)
    assert batches.running.wait() == -9

    batches = serving()
    batch = batches.until(id_)
    assert batch["status"] == "cancelled"
    assert Counter(batches.endings(batch).values()) == {"batch_cancelled": 1000}


@pytest.mark.parametrize("job_store", ["valkey"], indirect=True)
def test_another_member_carries_on(serving, doomed, worker):
    first = doomed("add_lines 2", ready=True)
    file = first.upload(lines(300))
    second = serving()
    second.running.until_members(2)
    id_ = first.try_create(file).json()["id"]
    assert first.running.wait() == -9
    assert second.endings(second.until(id_)) == {f"n{n}": 200 for n in range(300)}
    assert len(worker.calls) <= 302


@only_sqlite
def test_files_and_batches_move_to_a_group(serving, job_store, snakeline, valkey, worker, gates):
    old = serving("--tenant-key", "a=ka", slots=1, key="ka")
    ended = old.run(lines(2) + line("bad", {"status": 400}))
    id_ = old.start(lines(3) + line("held", {"id": "held", "gate": "go"}) + line("last"))
    old.until(id_, "in_progress", completed=3)
    files, endings = old.get("files"), old.endings(ended)
    kill(old)
    gates.open("go")

    move = "move-jobs", job_store[1], "--state", valkey.url
    assert "files: 4, and batches: 2" in command(*move).stdout
    flags = "--jobs", "--state", valkey.url, "--tenant-key", "a=ka", worker.url
    new = Batches(snakeline("proxy", *flags), key="ka")
    assert (new.get(f"batches/{ended['id']}"), new.endings(ended)) == (ended, endings)
    assert list(new.endings(new.until(id_))) == ["n0", "n1", "n2", "held", "last"]
    assert new.get("files")["data"][1:] == files["data"]
    again = json.loads(command(*move, "--json").stdout)
    assert (again["jobs"], again["files"], again["batches"]) == ({}, 0, 0)
