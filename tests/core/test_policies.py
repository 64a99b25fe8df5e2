"""Speed, order, shares, deadlines and affinity, on virtual time."""

import random
from collections import Counter
from dataclasses import replace
from math import inf
from statistics import fmean

import pytest

from snakeline.core import costs
from snakeline.core.blocks import DOWN, DRAINED
from snakeline.core.choice import warmth
from snakeline.core.need import CALLS, HIGH, LOW, Batching, Hints, Need
from snakeline.core.order.short_first import PASSED_FOR
from snakeline.core.queue import shares
from snakeline.core.reasons import Ending, Result, Wait
from snakeline.core.state import Ticket
from snakeline.core.stories import live
from snakeline.lab.workload import lengths
from tests.support.bench import Bench
from tests.support.machines import Threads
from tests.support.rig import PATIENT, Call, Rig, percentile, poisson, unteaching

WORK = 0.1
SHORT_FIRST = replace(PATIENT, short_first=True)


def serial(*speeds):
    return [Threads(1, speed) for speed in speeds]


def mean_latency(records):
    return fmean(record.latency for record in records)


def waits(records):
    return [record.started - record.call.arrival for record in records]


def order_of_service(bench, running, tickets):
    order = []
    while len(order) < len(tickets):
        bench.now += 1
        bench.finish(running)
        running = next(ticket for ticket in tickets if ticket.lease)
        order.append(tickets.index(running))
    return order


# Unequal workers


@pytest.mark.parametrize("slots", [1, None])
def test_slow_workers_are_passed_over_until_they_are_needed_or_recover(slots):
    speeds = [1] * 4 + [0.25] * 4
    rig = Rig(serial(*speeds), slots)
    calls = poisson(lengths("lognormal", WORK, 4000, 1), 0.3 * 5 / WORK, 1)
    plain = Rig(serial(*speeds), 1).run(unteaching(calls))
    assert mean_latency(rig.run(calls)[1000:]) < 0.65 * mean_latency(plain[1000:])

    flood = rig.run(Call(0, WORK) for _ in range(500))
    assert max(record.latency for record in flood) < 1.1 * 500 * WORK / 5

    for machine in rig.machines:
        machine.speed = 1
    counts = Counter(record.worker for record in rig.run(Call(n, WORK) for n in range(4000))[-800:])
    assert set(counts.values()) == {100}


def test_a_worker_that_slows_is_noticed():
    rig = Rig(serial(1, 1, 1, 1), 1)
    rig.run(Call(n, WORK) for n in range(200))
    rig.machines[2].speed = 0.2
    records = rig.run(Call(n, WORK) for n in range(1, 500))
    assert sum(record.worker == 2 for record in records) < 20


@pytest.mark.parametrize("sizes", ["lognormal", "mixed"])
@pytest.mark.parametrize("seed", range(3))
def test_workers_that_are_equal_within_noise_share_one_callers_requests_evenly(sizes, seed):
    records = Rig(serial(1, 1.1, 0.9, 1)).crowd(1, lengths(sizes, WORK, 4000, seed))
    assert min(Counter(record.worker for record in records).values()) >= 990


def test_a_moment_of_slowness_is_not_held_against_a_worker():
    rig, records = Rig(serial(1, 1, 1), 1), []
    for speed, count in ((1, 60), (0.25, 30), (1, 210)):
        rig.machines[0].speed = speed
        records += [rig.run([Call(0, 0.005)])[0] for _ in range(count)]
    assert set(Counter(record.worker for record in records).values()) == {100}


def test_a_request_waits_a_bounded_time_for_a_much_faster_worker():
    rig = Rig(serial(1, 0.1), 1)
    rig.run(Call(2 * n, WORK) for n in range(100))
    _, soon = rig.run([Call(1, WORK), Call(1, WORK)])
    assert (soon.worker, soon.latency) == (0, pytest.approx(2 * WORK))
    _, late = rig.run([Call(1, 60), Call(1, WORK)])
    assert late.worker == 1 and waits([late])[0] < 7 * WORK


# Short first


def two_routes(count, load):
    chance = random.Random(1)
    calls = poisson([WORK] * count, load * 4 / (2.9 * WORK), 1)
    return [c._replace(work=20 * WORK, kind=1) if chance.random() < 0.1 else c for c in calls]


def test_short_first_learns_which_route_is_short():
    calls = two_routes(8000, 0.9)
    plain = Rig(serial(1, 1, 1, 1), 1).run(calls)
    assert mean_latency(Rig(serial(1, 1, 1, 1), 1, SHORT_FIRST).run(calls)) < 0.7 * mean_latency(
        plain
    )


def test_a_long_request_is_passed_for_a_bounded_time():
    rig = Rig(serial(1), 1, SHORT_FIRST)
    rig.run([Call(0, WORK), Call(0, 20 * WORK, kind=1)])
    shorts = [Call(n * WORK / 1.05, WORK) for n in range(1000)]
    long = rig.run([*shorts[:2], Call(WORK, 20 * WORK, kind=1), *shorts[2:]])[2]
    assert 20 * WORK < waits([long])[0] < 1.1 * PASSED_FOR * 20 * WORK


def test_a_stated_cost_orders_requests_before_anything_is_learned():
    bench = Bench(1)
    bench.scheduler.policy = replace(bench.scheduler.policy, short_first=True)
    running = bench.submit()
    tickets = [bench.submit(hints=Hints(cost=cost), kind=0) for cost in (300, 5000, 20, 900)]
    listed = [told.ticket for told in live.waiting(bench.scheduler, bench.scheduler.costs, 10, 0)]
    assert order_of_service(bench, running, tickets) == [2, 0, 3, 1]
    assert listed == [tickets[n] for n in (2, 0, 3, 1)]


# Priorities and tenants


def test_higher_priorities_go_first_and_each_in_order():
    bench = Bench(1)
    running = bench.submit()
    tickets = [bench.submit(hints=Hints(priority), kind=0) for priority in (2, 1, 0, 2, 1, 0)]
    assert order_of_service(bench, running, tickets) == [2, 5, 1, 4, 0, 3]


def test_a_light_tenant_passes_a_flood():
    flood = poisson([WORK] * 6000, 120, 1, hints=Hints(tenant="flood"))
    light = poisson([WORK] * 100, 2, 2, hints=Hints(tenant="light"))
    records = Rig(serial(1, 1, 1, 1), 1).run(sorted(flood + light))
    assert max(waits(r for r in records if r.call.hints.tenant == "light")) <= 2 * WORK


def test_shares_are_of_work_not_of_requests_and_an_idle_tenant_saves_nothing_up():
    rig = Rig(serial(1, 1), 1)
    rig.run(Call(0, 1, hints=Hints(tenant="long")) for _ in range(200))
    start = rig.now
    calls = [Call(0, work, 0, Hints(tenant=name)) for name, work in [("long", 1), ("short", 0.05)]]
    done = Counter()
    for record in rig.run(calls * 1500):
        done[record.call.hints.tenant] += record.call.work * (record.ended < start + 50)
    assert done["long"] == pytest.approx(done["short"], rel=0.1)


def test_a_full_queue_gives_up_the_lowest_priority_and_then_the_heaviest_tenant():
    bench = Bench(1, queue_limit=5)
    bench.submit()
    low = bench.submit(hints=Hints(LOW, "small"))
    heavy = [bench.submit(hints=Hints(tenant="heavy")) for _ in range(5)]
    assert [low.ending, heavy[-1].ending] == [Ending.QUEUE_FULL, None]
    assert bench.submit(hints=Hints(tenant="heavy")).ending is Ending.QUEUE_FULL
    assert bench.submit(hints=Hints(LOW)).ending is Ending.QUEUE_FULL
    light = [bench.submit() for _ in range(3)]
    assert [bool(ticket.ending) for ticket in heavy + light] == [0, 0, 0, 1, 1, 0, 0, 1]
    assert bench.submit(hints=Hints(HIGH, "heavy")).ending is None and heavy[2].ending


# Deadlines


@pytest.mark.parametrize("sizes", ["fixed", "lognormal"])
@pytest.mark.parametrize("slots", [1, None])
def test_at_twice_the_capacity_nearly_all_of_it_goes_to_answers_that_are_in_time(sizes, slots):
    calls = poisson(lengths(sizes, WORK, 12_000, 1), 80, 1, timeout=10 * WORK)
    learned = Rig(serial(1, 1, 1, 1), slots).run(calls)[2000:]
    capacity = 40 * (calls[-1].arrival - calls[2000].arrival)
    assert sum(record.latency <= 10 * WORK for record in learned) > 0.95 * capacity


def test_a_burst_that_can_be_served_in_time_loses_nothing():
    rig = Rig(serial(1, 1), 1)
    rig.run(Call(0, WORK) for _ in range(20))
    records = rig.run(Call(0, WORK, timeout=20.5 * WORK) for _ in range(40))
    assert max(record.latency for record in records) < inf


def test_what_cannot_finish_is_refused_early_but_a_free_slot_is_never_withheld():
    bench = Bench(1)
    for _ in range(10):
        ticket = bench.submit(kind=0)
        bench.now += 1
        bench.finish(ticket)
    assert bench.submit(kind=0, deadline=bench.now + 0.5).lease
    late = bench.submit(kind=0, deadline=bench.now + 3)
    bench.wait(1.9)
    assert late.ending is None
    bench.wait(0.2)
    assert late.ending is Ending.DEADLINE
    for _ in range(10):
        bench.submit(kind=0)
    assert bench.submit(kind=0, deadline=bench.now + 4).ending is Ending.DEADLINE


def test_a_quick_model_is_not_refused_for_the_slowness_of_another():
    bench = Bench()
    bench.add("w", {"quick": 1, "slow": 1})
    for name, seconds in [("quick", 0.01)] * 10 + [("slow", 10)] * 30:
        ticket = bench.submit(need=Need(((name, 1),)), kind=hash(name))
        bench.now += seconds
        bench.finish(ticket)
    quick = {"need": Need((("quick", 1),)), "kind": hash("quick"), "deadline": bench.now + 1}
    assert not any(bench.submit(**quick).ending for _ in range(20))


# Affinity


def keyed(key):
    return {"hints": Hints(key=key), "kind": 0}


def test_a_key_returns_to_its_worker_and_waits_for_it_a_bounded_time():
    bench = Bench(1, 1, 1)
    assert {bench.finish(bench.submit(**keyed(7))) for _ in range(5)} == {"w0"}
    first, second, third = (bench.submit(**keyed(7)) for _ in range(3))
    assert bench.scheduler.queue.wait_of(second) is Wait.WARM_WORKER
    bench.finish(first)
    assert second.lease.worker.name == "w0"
    bench.wait(0.49)
    assert third.lease is None
    bench.wait(0.02)
    assert third.lease.worker.name == "w1"


def test_a_popular_key_spills_over_and_turns_affinity_off_for_no_other():
    bench = Bench(2, 2, 2, 2)
    home = bench.finish(bench.submit(**keyed(1)))
    popular = [bench.submit(**keyed(2)) for _ in range(4)]
    assert bench.finish(bench.submit(**keyed(1))) == home
    popular += [bench.submit(**keyed(2)) for _ in range(36)]
    assert sum(bool(ticket.lease) for ticket in popular) == 8


def test_nothing_waits_for_a_warm_worker_that_has_left_service():
    bench = Bench(1, 1)
    bench.submit(**keyed(7))
    held = bench.submit(**keyed(7))
    bench.tell("set_block", bench.workers[0], DRAINED, True)
    assert held.lease.worker.name == "w1"


def test_a_key_does_not_pile_up_on_a_worker_whose_slots_are_unknown():
    records = Rig(serial(1, 1, 1, 1)).run(Call(0, WORK, **keyed(7)) for _ in range(40))
    assert max(Counter(record.worker for record in records).values()) < 16


def test_endless_tenants_keys_and_routes_leave_a_bounded_record(monkeypatch):
    for module, name in ((costs, "MOST_KINDS"), (shares, "MOST_SHARES"), (warmth, "MOST_KEYS")):
        monkeypatch.setattr(module, name, 50)
    rig = Rig(serial(1, 1), 1, SHORT_FIRST)
    calls = poisson([WORK] * 3000, 18, 1)
    records = rig.run(
        call._replace(kind=n, hints=Hints(tenant=str(n), key=n + 1)) for n, call in enumerate(calls)
    )
    scheduler = rig.scheduler
    assert percentile(waits(records), 1) < inf
    assert (
        len(scheduler.costs.kinds)
        == len(scheduler.queue.shares)
        == scheduler.warmth.keys_known
        == 50
    )


def test_tenants_who_leave_a_stuck_queue_leave_nothing_in_it():
    bench = Bench(1)
    bench.submit()
    bench.submit()
    for number in range(1000):
        ticket = Ticket(hints=Hints(tenant=str(number)))
        bench.tell("submit", ticket)
        bench.tell("leave", ticket)
    (subqueue,) = bench.scheduler.index.subqueues.values()
    assert len(subqueue.order._next) < 20


def test_a_warm_worker_that_has_restarted_is_cold():
    bench = Bench(1, 1)
    warm = bench.workers[0]
    bench.finish(bench.submit(**keyed(7)))
    bench.tell("set_block", warm, DOWN, True)
    bench.tell("set_block", warm, DOWN, False)
    bench.submit(need=Need(worker="w0"))
    assert bench.submit(**keyed(7)).lease.worker.name == "w1"


def test_a_model_that_was_unloaded_is_cold():
    bench, need = Bench(), Need((("x", 1), (CALLS, 1)))
    warm, _ = (bench.add(name, {CALLS: 1, "x": 1}) for name in ("w0", "w1"))
    bench.finish(bench.submit(need=need, **keyed(7)))
    bench.tell("set_capacity", warm, {"x": 0})
    bench.tell("set_capacity", warm, {"x": 1})
    bench.submit(need=Need(worker="w0"))
    assert bench.submit(need=need, **keyed(7)).lease.worker.name == "w1"


@pytest.mark.parametrize("first", [0, 1])
def test_of_two_workers_that_one_event_frees_a_ticket_gets_the_warm_one(first):
    bench = Bench(1, 1)
    running = [bench.submit(**keyed(7)), bench.submit()]
    waiting = bench.submit(**keyed(7))
    for number in (first, 1 - first):
        bench.scheduler.finish(running[number].lease, Result.OK, 0)
    bench.settle()
    assert waiting.lease.worker.name == "w0"


def test_a_warm_worker_first_takes_an_older_ticket_that_only_it_can_serve():
    bench = Bench(1, 1)
    running = [bench.submit(**keyed(7)), bench.submit()]
    older, waiting = bench.submit(need=Need(worker="w0")), bench.submit(**keyed(7))
    for ticket in reversed(running):
        bench.scheduler.finish(ticket.lease, Result.OK, 0)
    bench.settle()
    assert older.lease and bench.scheduler.queue.wait_of(waiting) is Wait.WARM_WORKER


@pytest.mark.parametrize(("seconds", "home"), [(0.01, "w0"), (1, "w1")])
def test_warmth_is_weighed_against_slowness(seconds, home):
    bench = Bench(1, 1)
    ticket = bench.submit(**keyed(7))
    bench.now += seconds
    bench.finish(ticket)
    bench.workers[0].slowness = bench.workers[0].latency_weight = 4.0
    bench.scheduler.refill(bench.workers[0])
    bench.settle()
    assert bench.finish(bench.submit(**keyed(7))) == home


def test_a_ticket_waits_only_for_a_faster_worker_that_has_its_model():
    bench, need = Bench(), Need((("x", 1), (CALLS, 1)))
    bench.add("without", {CALLS: 1})
    bench.add("fast", {CALLS: 1, "x": 1})
    slow = bench.add("slow", {CALLS: 1, "x": 1})
    slow.slowness = slow.latency_weight = 4.0
    bench.tell("set_capacity", slow, {})
    running, held = bench.submit(need=need), bench.submit(need=need)
    assert (running.lease.worker.name, held.wait) == ("fast", Wait.FASTER_WORKER)
    bench.finish(bench.submit())
    assert held.lease is None
    bench.finish(running)
    assert held.lease.worker.name == "fast"


def test_a_batch_leaves_out_the_items_that_are_warm_elsewhere():
    bench, need = Bench(1, 1), Need(batching=Batching("embed", 4))
    running = [bench.submit(need=need, **keyed(key)) for key in (1, 2)]
    items = [bench.submit(need=need, **keyed(1 + number % 2)) for number in range(6)]
    for ticket in running:
        bench.finish(ticket)
    assert [item.lease.worker.name for item in items] == ["w0", "w1"] * 3


def test_a_ticket_that_waits_for_any_fast_worker_takes_one_that_is_not_its_warm_one():
    bench = Bench(1, 1, 1)
    slow = bench.workers[2]
    slow.slowness = slow.latency_weight = 4.0
    bench.tell("set_capacity", slow, {})
    _, on_cold = bench.submit(**keyed(7)), bench.submit()
    held = [bench.submit(**keyed(7)) for _ in range(3)]
    assert [ticket.wait for ticket in held] == ["warm_worker"] * 2 + ["faster_worker"]
    bench.finish(on_cold)
    assert held[2].lease.worker.name == "w1"
