"""Batches and jobs whose workers or models are away."""

import signal
import sys
from collections import Counter

import pytest

from tests.support.batches import Batches, echoing, ids_seen_by, line, only_sqlite
from tests.support.jobs import Jobs
from tests.support.listing import ListingStandIn
from tests.support.running import until

pytestmark = only_sqlite
URL = "/v1/completions"

# The real command. Requests wait for no worker's list, and it may be killed as it adds lines.
HASTY = """
import os, signal
from snakeline.cli import main
from snakeline.dispatch import listings
from snakeline.jobs.batches import upkeep
from snakeline.jobs.sqlite.store import SqliteStore

listings.LONGEST_WAIT_FOR_A_LIST, upkeep.INTERVAL = 0.0, 0.05
if os.environ.get("DOOMED"):
    SqliteStore.add_lines = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def asking(*models, **more):
    return "".join(
        line(f"{model}{n}", {"id": model, "model": model, **more}, URL)
        for n, model in enumerate(models)
    )


@pytest.fixture
def servers(gates, request):
    made = [echoing(ListingStandIn(gates, name)) for name in "ab"]
    for each in made:
        request.addfinalizer(each.close)
    return made


@pytest.fixture
def up(snakeline, job_store, tmp_path):
    def start(*tables, ready=True, **env):
        (file := tmp_path / "snakeline.toml").write_text(
            f'job_store = "{job_store[1]}"\n' + "".join(tables)
        )
        return snakeline("up", file, program=(sys.executable, "-c", HASTY), env=env, ready=ready)

    return start


def pool(name, route, *workers):
    urls = [each.url for each in workers]
    settings = f'proxy = {urls}\nroute = "{route}"\nstrip_route = true\nslots = 1\njobs = true\n'
    return f'[pools.{name}]\n{settings}job_route = "{URL}"\nhealth_interval = "50ms"\n'


def relist(server, *models):
    """Each probe is followed by a reading of the list, which ends before the next probe."""
    server.models, probes = list(models), len(server.probes)
    until(lambda: len(server.probes) >= probes + 2)


@pytest.mark.parametrize("route", ["/", "/b", None])
def test_a_checked_line_waits_for_a_server_that_is_late_after_a_kill(up, servers, route):
    a, b = servers
    tables = [pool("a", "/", a), pool("b", route, b)] if route else [pool("a", "/", a, b)]
    running = up(*tables, DOOMED="1")
    id_ = Batches(running).start(asking("a", "b", "b"), URL)
    assert running.wait() == -9

    b.health = {"/health": 503}
    batches = Batches(running := up(*tables))
    running.said(f"batch {id_} waits for a worker that has 'b'")
    batches.until(id_, "in_progress", completed=1)
    assert batches.run(asking("a"), URL)["status"] == "completed"
    b.health = {"/health": 200}
    assert Counter(batches.endings(batches.until(id_)).values()) == {200: 3}
    assert (ids_seen_by(a), ids_seen_by(b)) == (["a", "a"], ["b", "b"])


def test_a_job_is_not_given_to_another_model_while_a_worker_has_yet_to_list(up, servers):
    a, b = servers
    b.health = {"/health": 503}
    jobs = Jobs(up(pool("default", "/", a, b)))
    late = jobs.run({"id": "b", "model": "b"})
    jobs.until(jobs.run({"id": "a", "model": "a"}))
    b.health = {"/health": 200}
    assert jobs.until(late)["workerId"] == b.name


def test_lines_that_were_to_be_passed_on_go_to_a_worker_that_comes_to_list_them(up, servers, gates):
    a, b = servers
    b.models = ["a"]
    batches = Batches(running := up(pool("default", "/", a, b)))
    for each in servers:
        running.until_state(each.name, "ready")
    batches.start(asking("a", "a", gate="go"), URL)
    until(lambda: a.calls and b.calls)
    id_ = batches.start(asking("b", "b"), URL)
    until(lambda: Jobs(running).counts()["inQueue"] == 2)
    relist(b, "b")
    gates.open("go")
    assert set(batches.endings(batches.until(id_)).values()) == {200}
    assert ids_seen_by(b) == ["a", "b", "b"]


def test_no_other_model_answers_for_one_that_has_gone(up, servers, gates):
    a = servers[0]
    a.models = ["a", "b"]
    batches = Batches(running := up(pool("default", "/", a)))
    id_ = batches.start(asking("b", "b", gate="go"), URL)
    until(lambda: a.calls)
    relist(a, "a")
    gates.open("go")
    jobs = Jobs(running)
    assert "there is no model 'b'" in jobs.until(jobs.run({"model": "b"}))["error"]
    assert len(a.calls) == 1
    a.models = ["a", "b"]
    assert set(batches.endings(batches.until(id_)).values()) == {200}


def test_a_batch_expires_though_no_worker_was_ever_ready(up, servers):
    servers[0].health = {"/health": 503}
    batches = Batches(up(pool("a", "/", servers[0]), ready=False))
    assert batches.run(asking("a"), URL, completion_window="100ms")["status"] == "expired"


def test_a_batch_for_a_dead_pool_holds_up_no_other_of_its_owner(up, servers):
    a, b = servers
    b.health = {"/health": 503}
    tenant = '[tenants.t]\nkeys = ["k"]\nmodels = ["a", "b"]\n'
    running = up(pool("a", "/a", a), pool("b", "/b", b), tenant)
    healthy, dead = (Batches(running, base, "k") for base in ("/a", "/b"))
    id_ = dead.start(asking("b"), URL)
    assert healthy.run(asking("a"), URL)["status"] == "completed"
    assert dead.run(asking("b"), URL, completion_window="100ms")["status"] == "expired"
    b.health = {"/health": 200}
    assert dead.endings(dead.until(id_)) == {"b0": 200}


def test_the_lines_of_a_renamed_pool_wait_for_its_name(up, servers, gates, tmp_path):
    batches = Batches(running := up(pool("old", "/", servers[0])))
    id_ = batches.start(asking("a", "a", "a", gate="go"), URL)
    until(lambda: servers[0].calls)
    file = tmp_path / "snakeline.toml"
    before = file.read_text()
    file.write_text(before.replace("pools.old", "pools.new").replace(*(s.url for s in servers)))
    running.process.send_signal(signal.SIGHUP)
    running.said("reloaded on")
    gates.open("go")
    running.said("pool old is removed with 2 jobs or lines of batches waiting")
    running.said("pool old has finished")
    file.write_text(before)
    running.process.send_signal(signal.SIGHUP)
    assert batches.until(id_)["request_counts"]["completed"] == 3
