"""Several dispatchers keep one count. The workers' own records give each verdict."""

import signal
import threading

import httpx
import pytest

from tests.support import released
from tests.support.running import until

ONE_SLOT = ("--slots", 1)


def post(background, running, query="", **options):
    return background(running.http.post, f"/work?{query}", **options)


def test_a_slot_is_used_once_and_goes_to_the_longest_waiting(group, worker, gates, background):
    members = group(3, worker, *ONE_SLOT)
    order = [0, 1, 0, 2, 2, 1, 0]
    calls = [post(background, members[0], "gate=go&n=first")]
    until(lambda: worker.running)
    for number, at in enumerate(order):
        waiting = members[at].pool()["waiting"]
        calls.append(post(background, members[at], f"n={number}"))
        members[at].until_pool(waiting=waiting + 1)
    assert members[1].workers()[worker.name]["running_elsewhere"] == 1
    gates.open("go")
    assert [call.result().status_code for call in calls] == [200] * 8
    assert worker.peak == 1
    # One that is too slow to take its turn, as on a busy machine, is passed over.
    if not any(each.metric("passed_over_total") for each in members):
        assert [call.query["n"] for call in worker.calls[1:]] == list("0123456")


def test_the_count_holds_during_a_rolling_upgrade(group, worker, gates, background, tmp_path):
    (old,) = group(1, worker, *ONE_SLOT, env=released.unpack(tmp_path))
    (new,) = group(1, worker, *ONE_SLOT)
    old.until_members(2)
    for number, (first, second) in enumerate([(old, new), (new, old)]):
        calls = [post(background, first, f"gate={number}")]
        until(lambda: worker.running)
        calls.append(post(background, second))
        second.until_pool(waiting=1)
        until(lambda at=first: [each for each in at.members() if _waiting_on(each)])
        gates.open(str(number))
        assert [call.result().status_code for call in calls] == [200, 200]
    assert worker.peak == 1


def _waiting_on(member):
    return sum(pool["waiting"] for pool in member["pools"].values())


def test_one_dispatcher_may_use_every_slot(group, stand_ins, gates, background):
    workers = stand_ins(2)
    first, _ = group(2, workers, *ONE_SLOT)
    calls = [post(background, first, "gate=go") for _ in workers]
    until(lambda: all(each.running for each in workers))
    gates.open("go")
    assert [call.result().status_code for call in calls] == [200, 200]


def test_unknown_slots_go_to_the_least_loaded_of_the_group(group, stand_ins, background):
    workers = stand_ins(2)
    members, calls = group(2, workers), []
    for count, running in enumerate(members * 2, 1):
        until(lambda r=running, n=count: _seen_by(r) == n - 1)
        calls.append(post(background, running, "gate=go"))
        until(lambda n=count: sum(each.running for each in workers) == n)
        assert abs(workers[0].running - workers[1].running) <= 1
    workers[0].gates.open("go")
    assert [call.result().status_code for call in calls] == [200] * 4


def _seen_by(running):
    return sum(w["running"] + w["running_elsewhere"] for w in running.workers().values())


def test_lists_of_workers_may_differ(group, stand_ins, gates, background):
    common, own = stand_ins(2)
    (narrow,), (wide,) = group(1, common, *ONE_SLOT), group(1, [common, own], *ONE_SLOT)
    calls = [post(background, narrow, "gate=go") for _ in range(2)]
    narrow.until_pool(waiting=1, running=1)
    assert [wide.http.post("/work").json()["worker"] for _ in range(5)] == [own.name] * 5
    assert wide.metric("passed_over_total") == 0
    gates.open("go")
    assert [call.result().status_code for call in calls] == [200, 200]
    assert common.peak == 1


def test_a_restart_under_load_keeps_the_cap(group, worker, background):
    members = group(2, worker, "--slots", 2)
    done = threading.Event()

    def load(at):
        while not done.is_set():
            try:
                assert members[at].http.post("/work?seconds=0.02").status_code in (200, 503)
            except (httpx.TransportError, RuntimeError):
                assert at == 1

    loads = [background(load, at) for at in (0, 1) * 3]
    try:
        until(lambda: len(worker.calls) > 20)
        members[1].process.terminate()
        assert members[1].wait() == 0
        (members[1],) = group(1, worker, "--slots", 2)
        until(lambda: members[1].workers()[worker.name]["requests"] > 20)
    finally:
        done.set()
    for each in loads:
        each.result()
    assert worker.peak == 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_lost_dispatchers_slot_returns_later(group, worker, gates, background, valkey, how):
    lost, other = group(2, worker, *ONE_SLOT, "--drain-timeout", "1ms")
    calls = [post(background, lost, f"gate=go&n={n}") for n in range(2)]
    lost.until_pool(waiting=1, running=1)
    until(lambda: worker.running)
    lost.process.send_signal(how)
    waiting = post(background, other)
    other.until_members(1)
    assert valkey.ask("ZCARD", "snakeline:{default}:orphans") == 1 or len(worker.calls) == 2
    gates.open("go")
    assert waiting.result().status_code == 200
    assert worker.calls[1].started > worker.calls[0].started + 3

    if how == signal.SIGSTOP:  # It wakes to find its slot another's, and waits its turn.
        holder = post(background, other, "gate=again")
        until(lambda: len(worker.calls) == 3)
        worker.peak = 1
        lost.process.send_signal(signal.SIGCONT)
        other.until_members(2)
        lost.until_pool(waiting=1, running=0)
        gates.open("again")
        assert [call.result().status_code for call in (*calls, holder)] == [200] * 3
        assert worker.peak == 1
    until(lambda: valkey.leases() == 0)


def test_a_drain_holds_on_every_dispatcher(group, stand_ins, gates, background):
    drained, _ = workers = stand_ins(2)
    first, second = group(2, workers, *ONE_SLOT)
    calls = [post(background, second, "gate=go") for _ in workers]
    until(lambda: _seen_by(first) == 2)
    first.admin.post("/drain", json={"worker": drained.name}).raise_for_status()
    assert first.workers()[drained.name]["state"] == "draining"
    gates.open("go")
    assert [call.result().status_code for call in calls] == [200, 200]
    first.until_state(drained.name, "drained")
    second.until_state(drained.name, "drained")

    second.admin.post("/resume", json={"worker": drained.name}).raise_for_status()
    first.until_state(drained.name, "ready")


def test_a_newcomer_learns_of_a_drain(group, snakeline, valkey, worker):
    (first,) = group(1, worker, *ONE_SLOT)
    assert first.command("drain", worker.name).returncode == 0
    snakeline("proxy", "--state", valkey.url, worker.url).until_state(worker.name, "drained")


def test_long_messages_and_large_books_are_read_whole(group, worker):
    """Valkey passes on what is over 16 KiB in another way."""
    absent = [f"unix:/nowhere/{'x' * 80}{number}" for number in range(200)]
    members = [*group(1, worker, *absent), *group(1, worker, *absent, "--jobs")]
    members[1].admin.post("/drain", json={"worker": worker.name})
    for _ in range(400):
        members[1].http.post("/jobs/default/run", json={"input": 1})
    assert members[1].http.post("/jobs/default/purge-queue").json()["removed"] == 400
    assert [each.metric("state_outages_total") for each in members] == [0, 0]


def test_groups_and_databases_are_apart(proxy, valkey, worker, background):
    ways = [(valkey.url,), (valkey.url, "--group", "other"), (f"{valkey.url}/3",)]
    for running in [proxy(worker, *ONE_SLOT, "--state", *way) for way in ways]:
        assert len(running.members()) == 1
        post(background, running, "gate=go")
    until(lambda: worker.running == 3)
    worker.gates.open("go")


def test_started_workers_are_each_dispatchers_own(serve_model, valkey, background, gate):
    held = gate()
    members = [serve_model("Reporter", "-n", 1, "--state", valkey.url) for _ in range(2)]
    calls = [background(each.http.post, "/predict", json={"gate": held.name}) for each in members]
    for each in members:
        each.until_pool(running=1)
    held.open()
    assert [call.result().status_code for call in calls] == [200, 200]


def test_status_shows_the_whole_group(group, worker, background):
    first, second = group(2, worker, *ONE_SLOT)
    for _ in range(3):
        post(background, second, "gate=go")
    until(lambda: first.members()[1]["pools"] == {"default": {"waiting": 2, "running": 1}})
    members = first.members()
    assert [(m["listen"], m["is_this_one"], m["leads"]) for m in members] == [
        (first.url, True, ["default"]),
        (second.url, False, []),
    ]
    shown = first.command("status").stdout
    assert members[1]["id"] in shown and "(this one)" in shown and "0+1/1" in shown
    assert "\ngroup default at redis://" in shown
    assert (first.metric("group_members"), first.metric("state_up")) == (2, 1)
    worker.gates.open("go")
