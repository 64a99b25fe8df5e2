"""Dispatchers that share workers learn their slots, with the store and without it."""

from concurrent.futures import wait
from itertools import cycle

from tests.support.learning import call_until, make_serial, slots_of
from tests.support.raw import post
from tests.support.running import until


def teach(members, background):
    turns = cycle(members)
    call_until(
        background,
        lambda: next(turns).http.get("/work").raise_for_status(),
        lambda: all(set(slots_of(each)) == {1} for each in members),
        callers=6 * len(members[0].workers()),
    )


def test_each_learns_from_the_others_calls_too(group, worker, background):
    busy, idle = group(2, worker)

    def has_heard():
        return idle.workers()[worker.name]["slot_counts"]["calls"]["count"] > 2

    call_until(background, lambda: busy.http.get("/work?seconds=0.1").raise_for_status(), has_heard)
    assert idle.workers()[worker.name]["requests"] == 0


def test_a_burst_on_both_members_waits_in_their_queues(group, worker, raw, gates, background):
    members = group(2, make_serial(worker))
    teach(members, background)
    callers = [raw(each, post("/work?gate=go&seconds=0")) for each in members * 6]
    until(lambda: worker.running and sum(each.pool()["waiting"] for each in members) >= 10)
    assert worker.running <= 2
    gates.open("go")
    assert [caller.answer().status for caller in callers] == [200] * 12


def test_a_route_that_needs_no_turn_passes_the_backlog(group, worker, raw, gates, background):
    """Each member learns which route that is from calls that went through the other."""
    members = working, asking = group(2, make_serial(worker))

    def has_learned():
        calls = [background(working.http.get, "/work") for _ in range(4)]
        while not all(each.done() for each in calls):
            asking.http.get("/free?seconds=0.02").raise_for_status()
        return all(slots_of(each) == [1] for each in members) and passes_a_backlog()

    def passes_a_backlog():
        gates["go"].clear()
        callers = [raw(working, post("/work?gate=go")) for _ in range(4)]
        until(lambda: worker.running and working.pool()["waiting"] + worker.running == 4)
        free = [background(each.http.get, "/free") for each in members]
        has_passed = not wait(free, timeout=1).not_done and worker.running <= 3
        gates.open("go")
        assert [caller.answer().status for caller in callers] == [200] * 4
        return has_passed

    until(has_learned)


def test_a_learned_count_is_divided_in_an_outage(group, valkey, stand_ins, raw, gates, background):
    workers = [make_serial(each) for each in stand_ins(2)]
    members = group(2, workers)
    teach(members, background)
    valkey.kill()
    for each in members:
        each.until_group("alone")
    callers = [raw(each, post("/work?gate=go&seconds=0")) for each in members * 4]
    for each in members:
        each.until_pool(running=1, waiting=3)
    until(lambda: all(each.running for each in workers))
    gates.open("go")
    assert [caller.answer().status for caller in callers] == [200] * 8


def test_both_serve_through_an_outage_with_one_learned_slot(group, valkey, worker, background):
    members = group(2, make_serial(worker))
    teach(members, background)
    valkey.kill()
    for each in members:
        each.until_group("alone")
    worker.peak = 0
    calls = [background(each.http.get, "/work") for each in members * 8]
    assert [call.result().status_code for call in calls] == [200] * 16
    assert worker.peak <= 6  # Each has one slot, and may try two more.


def test_a_wide_worker_is_widened_in_an_outage(group, valkey, worker, background):
    """With only a share of the first count, neither would ever see two calls run at once."""
    members = group(2, worker)
    valkey.kill()
    for each in members:
        each.until_group("alone")
    turns = cycle(members)
    call_until(
        background,
        lambda: next(turns).http.get("/work?seconds=0.1").raise_for_status(),
        lambda: worker.peak > 8,
        callers=16,
    )
